// Where a plot must break. Its rows are thinned, so a step between two is judged against the steps around it.

const NEIGHBOURS = 8;
// As in the estimator, a step of over ten times the usual one is a gap.
const GAP_STEPS = 10;
// Thinning keeps a few points from anywhere in each stretch of the trace, and evenly spaced ones of the history.
const HOLE_STEPS = { trace: 10, history: 4 };

/** Not the median, which is too short where readings come in bursts. Zero if nothing is known. */
function upperQuartile(values) {
  const known = Float64Array.from(values.filter((value) => value > 0 && value < Infinity)).sort();
  return known[Math.floor(0.75 * known.length)] ?? 0;
}

/** The usual size of `steps` around an index, on the side where they are longer. Infinite if it stands alone. */
function usualNear(steps, index) {
  const sides = [steps.slice(Math.max(0, index - NEIGHBOURS), index), steps.slice(index + 1, index + 1 + NEIGHBOURS)];
  return Math.max(...sides.map(upperQuartile)) || Infinity;
}

const stepsOf = (rows, part) => rows.map((row, index) => (row[part] ?? NaN) - (rows[index - 1]?.[part] ?? NaN));

/** Whether the step to each row skips `times` as many samples as those around it. */
export function longSteps(rows, times) {
  const samples = stepsOf(rows, "seq");
  return samples.map((step, index) => step > times && step > times * usualNear(samples, index));
}

const isPause = (seconds, samples, step) =>
  seconds < -GAP_STEPS * step || seconds > (1.25 * samples + GAP_STEPS) * step;

function breaksIn(rows, holeSteps, pausesBefore) {
  const holes = longSteps(rows, holeSteps);
  return rows.map((_, index) => (holes[index] ? "hole" : index > 0 && pausesBefore(index) ? "pause" : null));
}

/**
 * For each row of the trace and of the history, what lies between it and the one before: null, a "pause" in which no
 * samples came, or a "hole" whose samples are not kept. `step` is the usual seconds between samples, or 0.
 */
export function findBreaks({ trace, history }) {
  const [seconds, samples] = [stepsOf(trace, "t"), stepsOf(trace, "seq")];
  const paces = seconds.map((time, index) => time / samples[index]);
  const step = upperQuartile(paces);
  const inTrace = breaksIn(trace, HOLE_STEPS.trace, (index) =>
    isPause(seconds[index], samples[index], usualNear(paces, index)),
  );

  // The history may have a pause in each of its steps, so it goes by the trace's pace and the trace's pauses.
  const pauses = trace.flatMap((row, index) => (inTrace[index] === "pause" ? [[trace[index - 1].t, row.t]] : []));
  const inHistory = breaksIn(history, HOLE_STEPS.history, (index) => {
    const [before, row] = [history[index - 1], history[index]];
    if (!step || before.t == null || row.t == null) return false;
    const holdsPause = pauses.some(([from, to]) => before.t < (from + to) / 2 && (from + to) / 2 < row.t);
    return holdsPause || isPause(row.t - before.t, row.seq - before.seq, step);
  });
  return { trace: inTrace, history: inHistory, step };
}
