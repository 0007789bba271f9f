// Plotly traces in the page's colours, and the ranges that show them well.

import { h } from "../dom.js";
import { isKnown } from "../format.js";

export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

export function line(x, y, name, style = {}) {
  const marker = { color: colour(name), size: 4 };
  const mode = x.length < 40 && !style.dash ? "lines+markers" : "lines";
  return { x, y, mode, marker, line: { color: colour(name), width: 1.5, ...style } };
}

/** A line does not show a point that has a break on both sides. This is a list of one trace that does, or of none. */
export function lonePoints(x, y, name) {
  const lone = [...y.keys()].filter((index) => y[index] != null && y[index - 1] == null && y[index + 1] == null);
  const trace = { x: lone.map((index) => x[index]), y: lone.map((index) => y[index]), mode: "markers" };
  return lone.length ? [{ ...trace, marker: { color: colour(name), size: 4 } }] : [];
}

/** The area between two lines. It has holes where they have. */
export function between(x, low, high, name) {
  const outline = { x: [], y: [] };
  let run = [];
  for (let index = 0; index <= x.length; index++) {
    if (low[index] != null) {
      run.push(index);
    } else if (run.length) {
      const back = run.toReversed();
      outline.x.push(...run.map((i) => x[i]), ...back.map((i) => x[i]), null);
      outline.y.push(...run.map((i) => high[i]), ...back.map((i) => low[i]), null);
      run = [];
    }
  }
  return { ...outline, mode: "lines", fill: "toself", fillcolor: `${colour(name)}33`, line: { width: 0 } };
}

/** The lower and the upper edge of the 95% band around `y`, null where the std is unknown. */
export const edges = (y, std) =>
  [-1.96, 1.96].map((side) =>
    y.map((value, index) => (value != null && isKnown(std[index]) ? value + side * std[index] : null)),
  );

export const band = (x, y, std, name) => between(x, ...edges(y, std), name);

export function extent(...lists) {
  let [low, high] = [Infinity, -Infinity];
  for (const list of lists) {
    for (const value of list) {
      if (value == null) continue;
      [low, high] = [Math.min(low, value), Math.max(high, value)];
    }
  }
  if (low > high) return [-1, 1];
  const margin = 0.08 * (high - low) || 0.05 * Math.abs(high) || 1;
  return [low - margin, high + margin];
}

export function median(values) {
  const known = Float64Array.from(values.filter((value) => value != null)).sort();
  return known.length ? (known[(known.length - 1) >> 1] + known[known.length >> 1]) / 2 : undefined;
}

/** The index of the entry of an ascending list that is nearest to `x`. */
export function nearest(list, x) {
  let [low, high] = [0, list.length - 1];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (list[middle] < x) low = middle;
    else high = middle;
  }
  return x - list[low] <= list[high] - x ? low : high;
}

export const key = (kind, label) => h(`span.key.${kind}`, label);
