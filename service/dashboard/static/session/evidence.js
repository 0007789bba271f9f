// Why the verdict is what it is: excitation, fit, and what was kept out.

import { facts, fill, h, panel } from "../dom.js";
import { count, counted, denoised, duration, figure, measurement, percent, sentence } from "../format.js";
import { BLACK_BOXES } from "../models.js";
import { badge } from "../verdicts.js";

const KEPT_OUT = {
  missing_inputs: "Missing inputs",
  missing_outputs: "Missing outputs",
  invalid: "Absurd values",
  outliers: "Outliers",
  stuck: "Stuck readings",
  gaps: "Gaps",
  clock_faults: "Clock faults",
  guards: "Divergences stopped",
};
const MOST_NAMED = 8;

function weakDirection({ parameters, message }) {
  const rest = parameters.length - MOST_NAMED;
  const names = parameters.slice(0, MOST_NAMED).map((name) => h("span.tag", name));
  return h("li", h("div", h("b", "Weak direction"), names, rest > 0 && h("span.tag", `+${rest}`)), message);
}

function convergence({ praly_bound, accuracy, seconds_to_accuracy: seconds, samples_to_accuracy: samples, message }) {
  const wait =
    samples == null
      ? "never"
      : samples === 0
        ? "reached"
        : seconds == null
          ? counted(Math.ceil(samples), "sample")
          : duration(seconds);
  const rows = [
    ["By Praly’s inequality", percent(praly_bound)],
    [`Until it is ${percent(accuracy)}`, wait],
  ];
  return [h("dl.facts.ruled", facts(rows)), h("p.reason", message)];
}

/** `content(message)` gives a badge for the title and then the body, or nothing to hide the panel. */
export function livePanel(title, content) {
  const [state, body] = [h("span.state"), h(".stack.close")];
  const element = panel(title, state, body);
  function update(message) {
    const [mark, ...parts] = content(message) ?? [];
    element.hidden = !parts.length;
    fill(state, mark);
    fill(body, parts);
  }
  return { element, update };
}

export const excitationPanel = () =>
  livePanel("Excitation", ({ diagnostics: { excitation }, estimate, session }) => [
    excitation.excited != null &&
      (excitation.excited ? badge("trusted", "Varied enough") : badge("unexcited", "Too little")),
    h(
      "dl.facts",
      facts([
        [
          "λmin",
          figure(denoised(excitation.lambda_min), 2),
          BLACK_BOXES.includes(session.model)
            ? "0 is usual where weights can stand in for each other"
            : "the least-excited direction; 0 is none",
        ],
        ["Effective rank", `${figure(excitation.effective_rank, 2)} of ${count(estimate.theta.length)}`],
        excitation.bound != null && ["Bound", percent(excitation.bound), "the most left of the initial error"],
        excitation.asymmetry != null && [
          "Gradient asymmetry",
          figure(excitation.asymmetry, 2),
          "sign-sign Adam needs 0",
        ],
        excitation.covered != null && ["Operating point", excitation.covered ? "seen before" : "new ground"],
      ]),
    ),
    excitation.convergence && convergence(excitation.convergence),
    excitation.weak_directions.length > 0 && h("ul.weak", excitation.weak_directions.map(weakDirection)),
  ]);

const againstHold = (error, hold) => [
  figure(denoised(error, hold)),
  hold != null && h("small", `hold: ${figure(hold)}`),
];

function outputFit(fit) {
  return h(
    "dl.facts",
    facts([
      ["One-step RMSE", againstHold(fit.rmse, fit.hold_rmse)],
      ["Free-run RMSE", againstHold(fit.free_run_rmse, fit.free_run_hold_rmse)],
      ["Noise std", figure(denoised(fit.noise_std, fit.hold_rmse))],
      ["Residual", fit.white == null ? "–" : fit.white ? "white" : "correlated"],
    ]),
  );
}

export const fitPanel = () =>
  livePanel("Fit", ({ diagnostics: { fit, counts, stuck, drift } }) => {
    const outputs = Object.entries(fit.outputs);
    const faults = Object.entries(KEPT_OUT).filter(([kind]) => counts[kind]);
    return [
      fit.poor && badge("invalid", "Poor in a free run"),
      stuck.map((name) => badge("alert", `Sensor stuck: ${name}`)),
      outputs.length > 1 ? outputs.map(([name, one]) => [h("h3", name), outputFit(one)]) : outputFit(fit),
      h(
        "dl.facts.ruled",
        facts([
          ["Learned from", `${count(counts.learned)} of ${count(counts.samples)}`],
          ...faults.map(([kind, label]) => [label, count(counts[kind])]),
          ...Object.entries(drift).map(([name, rate]) => [`Drift of ${name}`, figure(rate), "per √s"]),
        ]),
      ),
    ];
  });

const FLAWS = { smooth: "Smooth input", input_noise: "Noisy input" };

function flaw({ kind, corrected, text }) {
  const mark = corrected ? badge("trusted", "Allowed for") : badge("unexcited", "Remains");
  return h("li", h("header", h("b", FLAWS[kind] ?? sentence(kind)), mark), h("p.reason", text));
}

export const flawsPanel = () =>
  livePanel("Flaws in the data", ({ diagnostics: { flaws } }) =>
    flaws?.length ? [null, h("ul.findings", flaws.map(flaw))] : null,
  );

export function withStd({ value, std, unit }) {
  const [digits, spread] = measurement(value, std);
  return [digits, h("small", `${spread} ${unit ?? ""}`)];
}

export const statesPanel = () =>
  livePanel("States", ({ estimate: { states = {}, samples } }) => {
    const rows = Object.entries(states).map(([name, state]) => [name, withStd(state)]);
    return rows.length && samples ? [h("small", "now, ± 1 std"), h("dl.facts", facts(rows))] : null;
  });
