// The trusted values in their order, and past a line those that are not trusted.

import { readoutRow } from "../charts/chart.js";
import { colour, extent, line, median } from "../charts/series.js";
import { count, measurement } from "../format.js";
import { badge, VERDICTS } from "../verdicts.js";

export const MOST_MARKERS = 300;
const ENDS = 10;

function markers(rows, status, crowded) {
  const group = rows.filter((row) => row.status === status);
  const bars = group.map((row) => 1.96 * (row.std ?? 0));
  return {
    x: group.map((row) => row.rank),
    y: group.map((row) => row.value),
    mode: "markers",
    marker: { symbol: VERDICTS[status].symbol, size: crowded ? 6 : 10, color: colour(status) },
    error_y: { array: bars, color: `${colour(status)}99`, thickness: 1.2, width: crowded ? 0 : 4 },
  };
}

const points = (rows) => [rows.map((row) => row.rank), rows.map((row) => row.value)];

export function comparisonPlot({ trusted, untrusted }) {
  const rows = [...trusted, ...untrusted].map((row, rank) => ({ ...row, rank }));
  const stride = Math.ceil(rows.length / MOST_MARKERS);
  const atAnEnd = ({ rank }) => rank < ENDS || (rank < trusted.length && rank >= trusted.length - ENDS);
  const marked = rows.filter((row) => row.rank % stride === 0 || atAnEnd(row));
  const traces = Object.keys(VERDICTS).map((status) => markers(marked, status, rows.length > 60));
  if (stride > 1) traces.unshift(line(...points(rows.slice(0, trusted.length)), "muted"));
  const [x, y] = points(marked.filter((row) => row.standsOut));
  if (x.length)
    traces.push({ x, y, mode: "markers", marker: { symbol: "circle-open", size: 16, color: colour("event") } });

  // A wild value that nobody believes must not flatten the others, so it may leave the frame.
  const framed = trusted.length ? trusted : untrusted;
  const reach = 2.2 * (median(framed.map((row) => row.std)) ?? 0);
  const tickvals = framed.length > ENDS ? [0, framed.length >> 1, framed.length - 1] : [...framed.keys()];
  const ticks = { tickvals, ticktext: tickvals.map((rank) => count(rank + 1)) };
  const [x0, x1] = [trusted.length - 0.5, rows.length * 1.01 - 0.5];
  const apart = { type: "rect", x0, x1, yref: "paper", y0: 0, y1: 1, fillcolor: colour("raised"), layer: "below" };
  return {
    traces,
    x: { range: [-0.5 - rows.length / 100, x1], showgrid: false, ...ticks },
    y: { range: extent(framed.flatMap(({ value }) => [value - reach, value + reach])) },
    shapes: untrusted.length ? [{ ...apart, line: { width: 0 } }] : [],
    readout(at) {
      const row = rows[Math.round(at)];
      return (
        row && [readoutRow(row.id, [...measurement(row.value, row.std), row.unit ?? ""].join(" ")), badge(row.status)]
      );
    },
  };
}
