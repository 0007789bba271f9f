// Measured against predicted, the residual, and an input.

import { extent, key, line, lonePoints } from "../charts/series.js";
import { h, panel } from "../dom.js";
import { denoised, figure } from "../format.js";

/** Chooses among signals. With only one, it is a plain label. */
export function picker(label, names, onchange) {
  if (names.length === 1) return Object.assign(h("span.name", names[0]), { selectedIndex: 0 });
  return h(
    "select",
    { "aria-label": label, onchange },
    names.map((name) => h("option", name)),
  );
}

// The first prediction is made before anything is known, and would flatten all the others.
const predictionOf = (row, output) => (row.seq > 0 ? row.yhat[output] : null);

export const residualOf = (output) => (row) =>
  row.y[output] == null || predictionOf(row, output) == null ? null : row.y[output] - predictionOf(row, output);

const drawn = ({ x, y }, name, style) => [line(x, y, name, style), ...lonePoints(x, y, name)];

export function signalsPanel({ inputs, outputs }, timeline, signal) {
  const redraw = () => {
    for (const chart of [fit, residual, drive]) chart?.redraw();
  };
  const output = picker("Output", outputs, redraw);
  const input = inputs.length > 0 && picker("Input", inputs, redraw);
  const measured = (row) => row.y[output.selectedIndex];
  const predicted = (row) => predictionOf(row, output.selectedIndex);
  const error = (row) => residualOf(output.selectedIndex)(row);
  const applied = (row) => row.u[input.selectedIndex];

  const fit = timeline.chart("Measured and predicted output", "tall", signal, "trace", (stretch) => {
    const [y, yhat] = [stretch.readings(measured), stretch.series(predicted)];
    const [readings, ...lone] = drawn(y, "measured", { width: 3 });
    return {
      traces: [readings, line(yhat.x, yhat.y, "accent", { width: 1.3 }), ...lone],
      y: { range: extent(y.y, yhat.y) },
      values: (row) => [
        ["measured", figure(measured(row), 5)],
        ["predicted", figure(predicted(row), 5)],
      ],
    };
  });
  const residual = timeline.chart("Residual", "low", signal, "trace", (stretch) => {
    const errors = stretch.readings(error);
    return {
      traces: drawn(errors, "residual", { width: 1 }),
      y: { range: extent(errors.y, [0]) },
      values: (row) => [["residual", figure(denoised(error(row), measured(row)))]],
    };
  });
  const describeInput = (stretch) => {
    const u = stretch.readings(applied);
    return {
      traces: drawn(u, "input", { width: 1.2 }),
      y: { range: extent(u.y) },
      values: (row) => [[inputs[input.selectedIndex], figure(applied(row), 5)]],
    };
  };
  const drive = input ? timeline.chart("Input", "low", signal, "trace", describeInput) : null;

  return panel(
    "Output",
    [output, h(".legend", key("measured", "measured"), key("predicted", "predicted"))],
    fit.element,
    h("header", h("h3", "Residual"), h("span.muted", "measured − predicted")),
    residual.element,
    drive && [h("header", h("h3", "Input"), input), drive.element],
  );
}
