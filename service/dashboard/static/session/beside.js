// A session that learns another's samples, side by side with that one.

import { sessionLink } from "../address.js";
import { get, may, patch, sessionPath } from "../api.js";
import { extent, key, line } from "../charts/series.js";
import { button, fill, h, panel, toast } from "../dom.js";
import { count, counted, figure, measurement } from "../format.js";
import { poll } from "../live.js";
import { badge, verdictBadges } from "../verdicts.js";
import { findBreaks } from "./gaps.js";
import { traceRows } from "./recording.js";
import { picker, residualOf } from "./signals.js";
import { Stretch } from "./stretch.js";
import { TRIAL_TAG } from "./trial.js";

const MOST_SHARED = 8;
const STATES = { replaying: "Replaying", following: "Following its feed", done: "Replayed", stopped: "Stopped" };

const link = (id) => h("a", { href: sessionLink(id) }, id);
const named = ({ parameters, quantities }) => ({ ...parameters, ...quantities });

function comparisonRows(sides, output) {
  const row = (label, cell) =>
    h(
      "tr",
      h("th", { scope: "row" }, label),
      sides.map((side) => h("td.number", cell(side))),
    );
  const fit = ({ diagnostics }) => diagnostics.fit.outputs[output] ?? {};
  const error = (label, part) => {
    const least = Math.min(...sides.map((side) => fit(side)[part] ?? NaN));
    return row(label, (side) => h(fit(side)[part] === least ? "b" : "span", figure(fit(side)[part])));
  };
  // Only in equations does a name mean the same in two models.
  const [own, other] = sides.map(({ session, estimate }) => (session.model === "equations" ? named(estimate) : {}));
  const value = (name) => (side) => {
    const { value, std, unit } = named(side.estimate)[name];
    return [...measurement(value, std), unit].filter(Boolean).join(" ");
  };
  const shared = Object.keys(own).filter((name) => Object.hasOwn(other, name));
  return [
    row("Model", ({ session }) => session.model),
    row("Verdict", ({ estimate, diagnostics }) => verdictBadges(estimate.status, diagnostics.fit.poor)),
    error("Free-run RMSE", "free_run_rmse"),
    error("One-step RMSE", "rmse"),
    row("Parameters", ({ estimate }) => count(estimate.theta.length)),
    shared.slice(0, MOST_SHARED).map((name) => row(name, value(name))),
  ];
}

function caveat(own, other) {
  const { state, reason, done, total, skipped, offset } = own.session.replay;
  const behind = other ? other.estimate.samples - own.estimate.samples - offset : 0;
  return [
    state === "replaying" && `${count(done)} of ${counted(total, "sample")} are learned.`,
    reason && `${reason}.`,
    skipped > 0 && `${counted(skipped, "sample")} were no longer kept.`,
    state === "done" && behind !== 0 && "The two have had other samples since, so their errors are of different times.",
  ]
    .filter(Boolean)
    .join(" ");
}

export function besidePanel(recording, timeline, { source }, signal) {
  const { id, outputs } = recording;
  const output = picker("Output to compare", outputs, () => {
    render();
    chart.redraw();
  });
  const [state, note, body, error] = [h("span.state"), h("p.muted"), h("tbody"), h("p.error")];
  const progress = h("progress", { "aria-label": "Replay" });
  const unfollow = () => patch(sessionPath(id), { follow: false }).catch(({ message }) => toast(message));
  const stop = button("Stop following", unfollow, { class: "quiet" });
  let [own, other, rows, asked] = [null, null, [], null];

  const chart = timeline.chart("Residuals of both models", "medium", signal, "trace", (stretch) => {
    const residual = residualOf(output.selectedIndex);
    const theirs = new Stretch(rows, findBreaks({ trace: rows, history: [] }).trace, timeline.axis, timeline.range);
    const [first, second] = [theirs, stretch].map((one) => one.readings(residual));
    return {
      traces: [line(first.x, first.y, "measured", { width: 2 }), line(second.x, second.y, "accent", { width: 1 })],
      y: { range: extent(first.y, second.y) },
      values: (row) => [[id, figure(residual(row))]],
    };
  });

  async function readSource() {
    const { offset } = own.session.replay;
    const read = (part) => get(sessionPath(source, part), signal);
    const [since, until] = timeline.samples.map((seq) => seq + offset);
    try {
      const [session, estimate, diagnostics] = await Promise.all(["", "/theta", "/diagnostics"].map(read));
      other = { session, estimate, diagnostics };
      if (asked !== `${since} ${until}`) {
        const trace = await read(`/trace?since=${since}&until=${until}`);
        rows = traceRows(trace, outputs).map((row) => ({ ...row, seq: row.seq - offset }));
        asked = `${since} ${until}`;
        chart.redraw();
      }
      fill(error);
    } catch (refusal) {
      [other, rows, asked] = [null, [], null];
      fill(error, refusal.message);
      chart.redraw();
    }
    render();
  }

  function render() {
    const { replay } = own.session;
    fill(state, badge(replay.state === "stopped" ? "invalid" : "learning", STATES[replay.state]));
    Object.assign(progress, { max: replay.total || 1, value: replay.done, hidden: replay.state !== "replaying" });
    stop.hidden = replay.state !== "following" || !may("admin");
    fill(note, caveat(own, other));
    fill(body, other && comparisonRows([own, other], outputs[output.selectedIndex]));
  }

  function update(message) {
    if (!own) queueMicrotask(() => poll(1000, signal, readSource));
    own = message;
    render();
  }

  const head = h("thead", h("tr", h("td"), h("th.number", id), h("th.number", link(source))));
  const legend = h(".legend", "Residuals:", key("predicted", id), key("measured", source));
  const content = h(".stack.close", progress, note, error, h("table.beside", head, body), legend, chart.element);
  return { element: panel("Side by side", [output, state, stop], content), update };
}

/** Links to the sessions that were made to try other models on this one's samples. */
export function trialLinks(id, signal) {
  const element = h("p.muted.trials", { hidden: true });
  const show = ({ sessions }) => {
    element.hidden = !sessions.length;
    fill(
      element,
      "Other models on these samples:",
      sessions.map((one) => link(one.id)),
    );
  };
  get(`v1/sessions?${new URLSearchParams({ tag: `${TRIAL_TAG}:${id}`, limit: 20 })}`, signal).then(show, () => {});
  return element;
}
