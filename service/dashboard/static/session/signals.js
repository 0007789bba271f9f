// Measured against predicted, the residual, and an input.

import { extent, key, line } from "../charts/series.js";
import { h, panel } from "../dom.js";
import { figure } from "../format.js";

/** Chooses among signals. With only one, it is a plain label. */
export function picker(label, names, onchange) {
  if (names.length === 1) return Object.assign(h("span.name", names[0]), { selectedIndex: 0 });
  return h(
    "select",
    { "aria-label": label, onchange },
    names.map((name) => h("option", name)),
  );
}

/** Outputs that are measured only now and then would otherwise be lone points, which a line does not show. */
function joined(x, y, name, style) {
  return line(
    x.filter((_, index) => y[index] != null),
    y.filter((value) => value != null),
    name,
    style,
  );
}

export function signalsPanel({ inputs, outputs }, timeline, signal) {
  const redraw = () => {
    for (const chart of [fit, residual, drive]) chart?.redraw();
  };
  const output = picker("Output", outputs, redraw);
  const input = inputs.length > 0 && picker("Input", inputs, redraw);
  const measured = (row) => row.y[output.selectedIndex];
  // The first prediction is made before anything is known, and would flatten all the others.
  const predicted = (row) => (row.seq > 0 ? row.yhat[output.selectedIndex] : null);
  const error = (row) => (measured(row) == null || predicted(row) == null ? null : measured(row) - predicted(row));
  const applied = (row) => row.u[input.selectedIndex];

  const fit = timeline.chart("Measured and predicted output", "tall", signal, "trace", (rows, x) => {
    const [y, yhat] = [rows.map(measured), rows.map(predicted)];
    return {
      traces: [joined(x, y, "measured", { width: 3 }), line(x, yhat, "accent", { width: 1.3 })],
      y: { range: extent(y, yhat) },
      values: (row) => [
        ["measured", figure(measured(row), 5)],
        ["predicted", figure(predicted(row), 5)],
      ],
    };
  });
  const residual = timeline.chart("Residual", "low", signal, "trace", (rows, x) => ({
    traces: [joined(x, rows.map(error), "residual", { width: 1 })],
    y: { range: extent(rows.map(error), [0]) },
    values: (row) => [["residual", figure(error(row))]],
  }));
  const drive = input
    ? timeline.chart("Input", "low", signal, "trace", (rows, x) => ({
        traces: [joined(x, rows.map(applied), "input", { width: 1.2 })],
        y: { range: extent(rows.map(applied)) },
        values: (row) => [[inputs[input.selectedIndex], figure(applied(row), 5)]],
      }))
    : null;

  return panel(
    "Output",
    [output, h(".legend", key("measured", "measured"), key("predicted", "predicted"))],
    fit.element,
    h("header", h("h3", "Residual"), h("span.muted", "measured − predicted")),
    residual.element,
    drive && [h("header", h("h3", "Input"), input), drive.element],
  );
}
