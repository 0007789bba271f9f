// A session's time axis: its own timestamps if they only rise, else its samples counted in steps of dt, or plainly.

import { count, dateTime, elapsed } from "../format.js";

const YEAR_2001 = 1e9;
const CLOCK_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 180, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
const TICK_PIXELS = 84;

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

const clockStep = (least) =>
  least <= 0.5 ? roundStep(least) : (CLOCK_STEPS.find((step) => step >= least) ?? 86400 * roundStep(least / 86400));

function rises(rows) {
  const stamps = rows.map(({ t }) => t).filter((t) => t != null);
  return stamps.every((t, index) => index === 0 || stamps[index - 1] <= t);
}

function ticksOf(step, label, shift = 0) {
  return ([from, to], width) => {
    const size = step((to - from) / Math.max(2, width / TICK_PIXELS));
    const first = Math.ceil((from + shift) / size);
    const length = Math.min(60, Math.floor((to + shift) / size) - first + 1);
    const tickvals = Array.from({ length }, (_, index) => (first + index) * size - shift);
    return { tickvals, ticktext: tickvals.map((value) => label(value, size)) };
  };
}

/** Writes the whole seconds with `whole`, and as many decimals as tell steps of this size apart. */
function withDecimals(seconds, size, whole) {
  const [integer, decimals] = seconds.toFixed(Math.min(9, Math.max(0, -Math.floor(Math.log10(size))))).split(".");
  return whole(Number(integer)) + (decimals ? `.${decimals}` : "");
}

const stopwatch = (seconds, size) => (seconds < -size / 2 ? "−" : "") + withDecimals(Math.abs(seconds), size, elapsed);

const wallClock = (seconds, size) =>
  withDecimals(seconds, size, (whole) =>
    dateTime(whole).slice(...(size >= 86400 ? [0, 10] : size >= 7200 ? [5, 16] : size >= 60 ? [11, 16] : [11])),
  );

/** `of(row)` places a row with `seq` and `t`, and is null for one that has no place. */
export function axisFor({ trace, history }, dt) {
  const stamped = trace.length > 0 && trace.every(({ t }) => t != null) && rises(trace) && rises(history);
  if (!stamped && !dt) {
    const label = (value) => count(Math.round(value));
    const ticks = ticksOf((least) => roundStep(Math.max(1, least)), label);
    return { title: "Sample number", of: (row) => row.seq, label: (value) => `sample ${label(value)}`, ticks };
  }
  if (stamped && trace[0].t > YEAR_2001 && trace.at(-1).t < 100 * YEAR_2001) {
    const ticks = ticksOf(clockStep, wallClock, -60 * new Date(1000 * trace[0].t).getTimezoneOffset());
    const of = (row) => (row.t > YEAR_2001 ? row.t : null);
    return { title: "Local time", of, label: (value) => withDecimals(value, 0.001, dateTime), ticks };
  }
  return {
    title: stamped ? "The samples’ own clock" : "Time from the first sample",
    of: stamped ? (row) => row.t : (row) => row.seq * dt,
    label: (value) => stopwatch(value, dt || 0.001),
    ticks: ticksOf(clockStep, stopwatch),
  };
}
