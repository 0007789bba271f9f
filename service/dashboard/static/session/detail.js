// The signals of a range that the page holds only thinned, or not at all. They come from the server's kept samples.

import { get, sessionPath } from "../api.js";
import { traceRows } from "./recording.js";

// A range that has shrunk to this share of the one that was read is read again, more finely.
const FINER = 0.6;

/** [since, until) of the samples that may lie in a range, as closely as these rows tell. */
export function samplesIn([from, to], rows, axis) {
  let [since, until] = [0, Infinity];
  let last = 0;
  for (const row of rows) {
    const place = axis.of(row);
    if (place != null && place <= from) since = Math.max(since, row.seq);
    if (place != null && place >= to) until = Math.min(until, row.seq + 1);
    last = Math.max(last, row.seq + 1);
  }
  return [since, Math.min(until, last)];
}

const within = (rows, since, until) => rows.filter(({ seq }) => seq >= since && seq < until);

export class Detail {
  rows = [];
  loading = false;
  #asked = [0, 0];

  constructor(recording, onChange) {
    Object.assign(this, { recording, onChange });
  }

  /** Reads these samples, unless that has been done. While the plots follow the stream, `trace` has their end. */
  want([since, until], trace, following) {
    const needed = following ? (trace[0]?.seq ?? until) : until;
    if (this.loading || needed <= since || within(trace, since, needed).length === needed - since) return;
    const [start, end] = this.#asked;
    const fine = this.rows.length >= end - start || until - since > FINER * (end - start);
    if (since < start || needed > end || !fine) this.#read(since, until);
  }

  async #read(since, until) {
    const { id, outputs, signal } = this.recording;
    [this.loading, this.#asked, this.failure] = [true, [since, until], null];
    try {
      this.rows = traceRows(await get(sessionPath(id, `/trace?since=${since}&until=${until}`), signal), outputs);
    } catch (refusal) {
      [this.rows, this.failure] = [[], refusal.message];
    }
    this.loading = false;
    if (!signal.aborted) this.onChange();
  }

  /** The next `want` asks again, if the last one failed. */
  retry() {
    if (this.failure) this.#asked = [0, 0];
  }

  /** `trace`, with these rows where they are the denser. */
  over(trace) {
    if (!this.rows.length) return trace;
    const [first, last] = [this.rows[0].seq, this.rows.at(-1).seq];
    const shared = [Math.max(first, trace[0]?.seq ?? 0), last + 1];
    if (within(trace, ...shared).length >= within(this.rows, ...shared).length) {
      return [...within(this.rows, first, shared[0]), ...trace];
    }
    return [...within(trace, 0, first), ...this.rows, ...within(trace, last + 1, Infinity)];
  }
}
