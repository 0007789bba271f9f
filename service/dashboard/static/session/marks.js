// Events on a time axis. Where they crowd, the latest stands for them all, and the read-out lists them.

import { colour } from "../charts/series.js";
import { eventLetter } from "./events.js";

const MARK_PIXELS = 14;
const MARKED_FIRST = ["change", "alert_raised", "reset", "sensor_stuck"];

const lateness = ({ event }) => Number(!MARKED_FIRST.includes(event.kind));

/** Plotly's shapes and annotations for `placed`, a list of {event, x}, on an axis with `scale` pixels to its unit. */
export function eventMarks(placed, scale, lettered) {
  const marks = [];
  for (const mark of placed.toSorted((a, b) => lateness(a) - lateness(b) || b.event.index - a.event.index)) {
    if (marks.every(({ x }) => Math.abs(x - mark.x) * scale >= MARK_PIXELS)) marks.push(mark);
  }
  const line = { color: colour("event"), width: 1, dash: "3px,3px" };
  const font = { color: colour("event"), size: 10, weight: 700 };
  const rule = { type: "line", yref: "paper", y0: 0, y1: 1, line, layer: "below" };
  const letter = { y: 1, yref: "paper", yanchor: "bottom", yshift: -2, font, showarrow: false };
  return {
    shapes: marks.map(({ x }) => ({ ...rule, x0: x, x1: x })),
    annotations: lettered ? marks.map(({ x, event }) => ({ ...letter, x, text: eventLetter(event) })) : [],
  };
}
