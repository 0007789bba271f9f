// The answer to "can I believe this number?", and how fresh it is.

import { now } from "../api.js";
import { fill, h } from "../dom.js";
import { ago, count, duration, rate } from "../format.js";
import { badge, isSilent, sessionNotes, VERDICTS } from "../verdicts.js";

export function headline() {
  const element = h("section.panel.headline", { "aria-label": "Verdict" });

  function update({ session, estimate, diagnostics }) {
    const silent = isSilent(session, now());
    const figures = [
      ["Samples", count(session.samples)],
      ["Rate", rate(silent ? 0 : session.rate)],
      ["Last seen", ago(session.last_seen, now())],
      ["Feed", session.connected ? "connected" : "none"],
    ];
    const stale =
      silent &&
      session.last_seen != null &&
      badge("silent", `Stale: no samples for ${duration(now() - session.last_seen)}`);
    const answer =
      diagnostics.fit.poor && estimate.status !== "invalid"
        ? "This model does not fit the data"
        : VERDICTS[estimate.status].answer;
    element.dataset.status = estimate.status;
    fill(
      element,
      h(
        "div",
        h(".answer", h("h2", answer), badge(estimate.status), stale, sessionNotes(session)),
        h("p.muted", `Why: ${estimate.reason}.`),
      ),
      h(
        "dl.figures",
        figures.map(([label, value]) => h("div", h("dt", label), h("dd", value))),
      ),
    );
  }

  return { element, update };
}
