// What the model expects if the inputs are held: where they are, or at values that the user types.

import { post, sessionPath } from "../api.js";
import { Chart, readoutRow } from "../charts/chart.js";
import { band, extent, key, line, nearest } from "../charts/series.js";
import { field, fill, h, panel } from "../dom.js";
import { counted, figure, measurement } from "../format.js";
import { every, isLive } from "../live.js";
import { picker } from "./signals.js";

const MOST_FIELDS = 12;

export function forecastPanel(recording, timeline, signal) {
  const { id, inputs, outputs } = recording;
  const values = inputs.slice(0, MOST_FIELDS).map(() => h("input", { type: "number", step: "any" }));
  const steps = h("input", { type: "number", min: 1, max: 5000, value: 100, required: true });
  const labelled = [...values.map((input, index) => [`Hold ${inputs[index]} at`, input]), ["Steps ahead", steps]];
  const output = picker("Output to forecast", outputs, () => answer && show());
  const chart = new Chart("Forecast", "medium", signal);
  const [outcome, error] = [h("p.outcome"), h("p.error", { role: "alert" })];
  // `answered` is the state of the session that `answer` belongs to.
  let [answer, answered, asking] = [null, null, null];

  function show() {
    const { dt, step } = timeline;
    const x = answer.mean.map((_, index) => (index + 1) * (dt || 1));
    const about = (ahead) => (step ? `, about ${figure(ahead * step, 2)} s` : "");
    const when = (ahead) => (dt ? `in ${figure(ahead)} s` : `in ${counted(ahead, "step")}${about(ahead)}`);
    const name = outputs[output.selectedIndex];
    const [y, spread] = [answer.mean, answer.std].map((rows) => rows.map((row) => row[answer.outputs.indexOf(name)]));
    const reading = (index) => measurement(y[index], spread[index]).join(" ");
    fill(outcome, `${name} ${when(x.at(-1))}: `, h("b", reading(x.length - 1)));
    chart.draw(() => {
      const traces = [band(x, y, spread, "accent"), line(x, y, "accent")];
      return {
        traces,
        x: { range: [0, x.at(-1)], ticksuffix: dt ? " s" : "" },
        y: { range: extent(y, traces[0].y) },
        readout: (at) => readoutRow(when(x[nearest(x, at)]), reading(nearest(x, at))),
      };
    });
  }

  function clear(message) {
    asking?.abort();
    answer = answered = asking = null;
    chart.clear(message && "No forecast");
    fill(outcome);
    fill(error, message);
  }

  async function ask() {
    const [label, faulty] = labelled.find(([, input]) => !input.validity.valid) ?? [];
    if (faulty) return clear(`${label}: ${faulty.validationMessage}`);
    const state = recording.history.at(-1);
    if (asking || !state || state === answered || timeline.dt === undefined) return;
    const present = inputs.map((_, index) => recording.trace.findLast((row) => row.u[index] != null)?.u[index] ?? 0);
    const held = (index) => (values[index]?.value ? values[index].valueAsNumber : present[index]);
    const repeated = (value) => Array(steps.valueAsNumber).fill(value);
    const u = inputs.length
      ? Object.fromEntries(inputs.map((name, index) => [name, repeated(held(index))]))
      : repeated([]);
    const own = AbortSignal.any([signal, (asking = new AbortController()).signal]);
    try {
      const latest = await post(sessionPath(id, "/forecast"), { u }, own);
      if (own.aborted) return;
      [answer, answered, asking] = [latest, state, null];
      for (const [index, input] of values.entries()) input.placeholder = `${figure(present[index], 4)} (now)`;
      fill(error);
      show();
    } catch (refusal) {
      if (own.aborted) return;
      clear(refusal.message);
      if (!refusal.passing) answered = state;
    }
  }

  function oninput() {
    clear();
    ask();
  }

  every(2000, signal, () => isLive() && ask());
  const fields = h(
    ".fields",
    { oninput },
    labelled.map((pair) => field(...pair)),
  );
  const doubt = h("p.reason", "This model is not trusted, so the forecast may be further off than its band.");
  const element = panel(
    "Forecast",
    [output, h(".legend", key("band", "95% band"))],
    h(".forecast", h("div", fields, outcome, error), chart.element),
    doubt,
  );

  function update({ estimate }) {
    doubt.hidden = estimate.status === "trusted";
    if (!answer && !error.textContent) ask();
  }

  return { element, update };
}
