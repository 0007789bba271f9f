// What the model expects if the inputs are held: where they are, or at values that the user types.

import { post, sessionPath } from "../api.js";
import { Chart, readoutRow } from "../charts/chart.js";
import { band, extent, key, line, nearest } from "../charts/series.js";
import { field, fill, h, panel } from "../dom.js";
import { figure, measurement } from "../format.js";
import { every } from "../live.js";
import { picker } from "./signals.js";

const MOST_FIELDS = 12;

export function forecastPanel(recording, timeline, signal) {
  const { id, inputs, outputs } = recording;
  const values = inputs.slice(0, MOST_FIELDS).map(() => h("input", { type: "number", step: "any" }));
  const steps = h("input", { type: "number", min: 1, max: 5000, value: 100, required: true });
  const output = picker("Output to forecast", outputs, () => chart.redraw());
  const chart = new Chart("Forecast", "medium", signal);
  const outcome = h("p.outcome");
  const error = h("p.error");
  let [asked, busy] = [null, false];

  function show({ outputs: order, mean, std }, dt) {
    const x = mean.map((_, index) => (index + 1) * (dt || 1));
    const when = (ahead) => (dt ? `in ${figure(ahead)} s` : `in ${ahead} steps`);
    const column = (rows) => rows.map((row) => row[order.indexOf(outputs[output.selectedIndex])]);
    chart.draw(() => {
      const [y, spread] = [column(mean), column(std)];
      const traces = [band(x, y, spread, "accent"), line(x, y, "accent")];
      const reading = (index) => measurement(y[index], spread[index]).join(" ");
      fill(outcome, `${outputs[output.selectedIndex]} ${when(x.at(-1))}: `, h("b", reading(x.length - 1)));
      return {
        traces,
        x: { range: [0, x.at(-1)], ticksuffix: dt ? " s" : "" },
        y: { range: extent(y, traces[0].y) },
        readout: (at) => readoutRow(when(x[nearest(x, at)]), reading(nearest(x, at))),
      };
    });
  }

  async function refresh() {
    const present = inputs.map((_, index) => recording.trace.findLast((row) => row.u[index] != null)?.u[index] ?? 0);
    for (const [index, input] of values.entries()) input.placeholder = `${figure(present[index], 4)} (now)`;
    const row = present.map((value, index) => (values[index]?.value ? values[index].valueAsNumber : value));
    const question = [recording.history.at(-1), JSON.stringify([row, steps.value, timeline.dt])];
    if (busy || !recording.history.length || question.every((part, index) => part === asked?.[index])) return;
    if (!steps.validity.valid) return fill(error, `Steps ahead: ${steps.validationMessage}`);
    busy = true;
    try {
      const u = Array(steps.valueAsNumber).fill(row);
      const named = Object.fromEntries(inputs.map((name, index) => [name, u.map((step) => step[index])]));
      show(await post(sessionPath(id, "/forecast"), { u: inputs.length ? named : u }, signal), timeline.dt);
      fill(error);
    } catch (refusal) {
      fill(error, refusal.message);
    }
    [asked, busy] = [question, false];
  }

  every(2000, signal, () => document.body.dataset.link === "live" && refresh());
  const fields = h(
    ".fields",
    { oninput: refresh },
    values.map((input, index) => field(`Hold ${inputs[index]} at`, input)),
    field("Steps ahead", steps),
  );
  const element = panel(
    "Forecast",
    [output, h(".legend", key("band", "95% band"))],
    h(".forecast", h("div", fields, outcome, error), chart.element),
  );
  return { element, update: () => timeline.dt !== undefined && !asked && refresh() };
}
