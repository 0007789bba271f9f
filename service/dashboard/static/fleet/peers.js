// Sorts one parameter's values into those that can be compared and the rest, and finds those that stand out.

import { median } from "../charts/series.js";

const LEAST_PEERS = 5;
// The usual limit for a z-score from the median and its absolute deviation, which a few odd values cannot move.
const STANDS_OUT = 3.5;
const MAD_TO_STD = 1.4826;

/** A value's own error counts too, so a vague one does not stand out by chance. */
function marked(trusted, middle) {
  const spread = MAD_TO_STD * median(trusted.map(({ value }) => Math.abs(value - middle)));
  return trusted.map((row) => {
    const far = Math.abs(row.value - middle) > STANDS_OUT * Math.hypot(spread, row.std ?? 0);
    return { ...row, standsOut: far && trusted.length >= LEAST_PEERS };
  });
}

/** `rows` are the parameter in every session that has it, and `listed` the sessions to compare. */
export function comparison(rows, listed, highestFirst) {
  const ids = new Set(listed.map(({ id }) => id));
  const having = rows.filter(({ id }) => ids.delete(id));
  // Values in different units do not belong on one axis, so only those in the commonest are kept.
  const [kept = [], ...otherUnits] = [...Map.groupBy(having, ({ unit }) => unit).values()].sort(
    (a, b) => b.length - a.length,
  );
  kept.sort((a, b) => (highestFirst ? b.value - a.value : a.value - b.value));
  const trusted = kept.filter(({ status }) => status === "trusted");
  const middle = median(trusted.map(({ value }) => value));
  return {
    trusted: marked(trusted, middle),
    untrusted: kept.filter(({ status }) => status !== "trusted"),
    otherUnit: otherUnits.flat(),
    without: listed.filter(({ id }) => ids.has(id)),
    middle,
    unit: kept[0]?.unit ?? "",
  };
}
