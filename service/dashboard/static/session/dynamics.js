// What a dynamic model amounts to: its gains, time constants and dead times, each with its own verdict.

import { facts, h } from "../dom.js";
import { denoised, figure } from "../format.js";
import { badge } from "../verdicts.js";
import { livePanel, withStd } from "./evidence.js";

const MOST_LISTED = 8;
const MOST_NAMED = 6;

const pole = ([real, imaginary]) => figure(denoised(real), 4) + (denoised(imaginary) ? ` ± ${figure(imaginary)}j` : "");

export function nearText({ inputs, outputs, steady }) {
  const values = Object.entries({ ...outputs, ...inputs }).slice(0, MOST_NAMED);
  const largest = Math.max(...values.map(([, value]) => Math.abs(value)));
  const near = values.map(([name, value]) => `${name} = ${figure(denoised(value, largest))}`).join(", ");
  return `For small changes near ${near}${steady ? "" : ", where the model does not come to rest"}.`;
}

/** Rows for the values of `derived[part]`, whose stds and verdicts are under `${stem}_std` and `${stem}_status`. */
function rowsOf(derived, part, stem, label, unit) {
  return Object.entries(derived[part])
    .slice(0, MOST_LISTED)
    .map(([key, value]) => {
      const status = derived[`${stem}_status`][key];
      const unbounded = value == null && part === "time_constants";
      const reading = unbounded ? "∞" : withStd({ value, std: derived[`${stem}_std`][key], unit });
      return [label(key), [reading, status && h("div", badge(status))]];
    });
}

export const dynamicsPanel = () =>
  livePanel("Dynamics", ({ estimate: { derived } }) => {
    if (!derived) return null;
    const { time_unit: unit, time_constants: times, poles, operating_point: point } = derived;
    const rows = [
      ...rowsOf(derived, "gain", "gain", (name) => `Gain from ${name}`),
      ...rowsOf(
        derived,
        "time_constants",
        "time_constant",
        (index) => `Time constant ${times.length > 1 ? Number(index) + 1 : ""}`,
        unit,
      ),
      ...rowsOf(derived, "delay", "delay", (name) => `Dead time of ${name}`, unit),
      poles.length > 0 && [
        "Poles",
        poles
          .filter(([, imaginary]) => imaginary >= 0)
          .slice(0, MOST_LISTED)
          .map(pole)
          .join(", "),
      ],
    ];
    // A linear model is the same at every point, and its point has no state.
    const near = point?.x.length > 0 && h("p.reason", nearText(point));
    return [h("small", "± 1 std"), h("dl.facts.lined", facts(rows)), near];
  });
