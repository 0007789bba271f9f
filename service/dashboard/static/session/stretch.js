// The rows that a plot shows, as lists that break wherever nothing is known.

import { nearest } from "../charts/series.js";
import { longSteps } from "./gaps.js";

const DROPOUT_STEPS = 5;

export class Stretch {
  /** Takes the rows in `range`, with one more at each end. `breaks` says for each what lies before it. */
  constructor(rows, breaks, axis, [from, to]) {
    const points = rows
      .map((row, index) => ({ row, x: axis.of(row), after: breaks[index] }))
      .filter(({ x }) => x != null);
    const start = points.findLastIndex(({ x }) => x < from);
    this.points = points.slice(Math.max(0, start), points.findIndex(({ x }) => x > to) + 1 || points.length);
  }

  /** {x, y}, where y is `pick(row)`. Both have a null at each break. */
  series(pick, points = this.points) {
    const parted = points.flatMap((point, index) => (index > 0 && point.after ? [null, point] : [point]));
    return { x: parted.map((point) => point && point.x), y: parted.map((point) => point && pick(point.row)) };
  }

  /** The same for a signal that may be read only now and then. Its readings are joined, unless they dropped out. */
  readings(pick) {
    const read = [];
    let [after, skipped] = [null, false];
    for (const point of this.points) {
      after ??= point.after;
      if (pick(point.row) == null) skipped = true;
      else [read[read.length], after, skipped] = [{ ...point, after, skipped }, null, false];
    }
    const long = longSteps(
      read.map(({ row }) => row),
      DROPOUT_STEPS,
    );
    return this.series(
      pick,
      read.map((point, index) => ({ ...point, after: point.after || (point.skipped && long[index]) })),
    );
  }

  /** The point nearest to `x`, or null if x lies in a break, or outside, by more than `slack`. */
  pointAt(x, slack) {
    const places = this.points.map((point) => point.x);
    const point = this.points[nearest(places, x)];
    const next = this.points.findIndex((one) => one.x >= x);
    const drawn = next > 0 && !this.points[next].after;
    return point && (drawn || Math.abs(point.x - x) <= slack) ? point : null;
  }
}
