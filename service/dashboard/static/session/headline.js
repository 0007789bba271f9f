// The answer to "can I believe this number?", and how fresh it is.

import { now } from "../api.js";
import { fill, h } from "../dom.js";
import { ago, count, duration, rate } from "../format.js";
import { isLive } from "../live.js";
import { badge, isIdle, isSilent, sessionNotes, VERDICTS } from "../verdicts.js";

function feedOf({ connected, from_file, replay }) {
  if (connected) return "connected";
  return from_file ? "a file" : replay ? "a replay" : "none";
}

export function headline() {
  const element = h("section.panel.headline", { "aria-label": "Verdict" });

  function update({ session, estimate, diagnostics }) {
    // Without a connection nothing is known of the feed, and the page's silence is not the session's.
    const silent = isLive() && isSilent(session, now());
    const figures = [
      ["Samples", count(session.samples)],
      ["Rate", rate(isLive() && !isIdle(session, now()) ? session.rate : 0)],
      ["Last seen", isLive() ? ago(session.last_seen, now()) : "unknown"],
      ["Feed", isLive() ? feedOf(session) : "unknown"],
    ];
    const stale =
      silent &&
      session.last_seen != null &&
      badge("silent", `Stale: no samples for ${duration(now() - session.last_seen)}`);
    const misfit = diagnostics.fit.poor && estimate.status !== "invalid";
    const answer = misfit ? "This model does not fit the data" : VERDICTS[estimate.status].answer;
    const alsoMisfit = misfit && estimate.status === "unexcited" && "it does not reproduce them in a free run. Also, ";
    element.dataset.status = misfit ? "invalid" : estimate.status;
    fill(
      element,
      h(
        "div",
        h(".answer", h("h2", answer), badge(estimate.status), stale, sessionNotes(session)),
        h("p.muted", `Why: ${alsoMisfit || ""}${estimate.reason}.`),
      ),
      h(
        "dl.figures",
        figures.map(([label, value]) => h("div", h("dt", label), h("dd", value))),
      ),
    );
  }

  return { element, update };
}
