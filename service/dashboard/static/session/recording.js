// What the page holds of a session's past. It is bounded: past a limit, the older part is swapped for the server's
// version of it, which is thinned so that spikes remain.

import { get, sessionPath } from "../api.js";

const TRACE = { most: 4000, kept: 1200 };
const HISTORY = { mostAdded: 400, kept: 200 };
const MOST_EVENTS = 500;

export const traceRows = (trace, outputs) =>
  trace.seq.map((seq, index) => ({
    seq,
    t: trace.t[index],
    u: Object.values(trace.u).map((column) => column[index]),
    y: outputs.map((name) => trace.y[name]?.[index]),
    yhat: outputs.map((name) => trace.yhat[name]?.[index]),
  }));

// A history point counts the samples before it, so it belongs to the last of them.
const historyRows = ({ samples, t, parameters }) =>
  samples.map((count, index) => ({
    seq: Math.max(0, count - 1),
    t: t[index],
    values: new Map(Object.entries(parameters).map(([name, { value, std }]) => [name, [value[index], std[index]]])),
  }));

/** The server's older rows, then our own latest, which are denser, and any that came while it answered. */
function spliced(theirs, ours, kept) {
  const newer = ours.filter((row) => row.seq > (theirs.at(-1)?.seq ?? -1)).length;
  const latest = ours.slice(-Math.max(kept, newer));
  return theirs.filter((row) => row.seq < (latest[0]?.seq ?? Infinity)).concat(latest);
}

/** Its lists are replaced and never changed, so a paused view only has to keep hold of them. */
export class Recording {
  trace = [];
  history = [];
  events = [];
  #added = 0;
  #leapt = false;
  #reading = new Set();

  constructor(id, signal, onChange) {
    Object.assign(this, { id, signal, onChange });
  }

  take({ trace, events, estimate }, first) {
    if (first) [this.trace, this.events, this.history] = [[], [], []];
    [this.inputs, this.outputs] = [Object.keys(trace.u), Object.keys(trace.y)];
    if (trace.seq.length) this.trace = this.trace.concat(traceRows(trace, this.outputs)).slice(-2 * TRACE.most);
    if (events.length) this.events = this.events.concat(events).slice(-MOST_EVENTS);
    if (this.trace.length > TRACE.most) this.#readTrace(TRACE.kept);

    const last = this.history.at(-1);
    const seq = Math.max(0, estimate.samples - 1);
    // After a leap, such as a whole log, only the server knows what happened on the way.
    this.#leapt ||= first || seq - (last?.seq ?? 0) > Math.max(256, seq / 4);
    if (this.#leapt && !this.incomplete) {
      this.#leapt = false;
      this.#readHistory(1);
      if (!first) this.#readTrace(1);
    } else if (this.#added > HISTORY.mostAdded) {
      this.#readHistory(HISTORY.kept);
    }
    const estimates = Object.entries({ ...estimate.parameters, ...estimate.quantities });
    const values = new Map(estimates.map(([name, { value, std }]) => [name, [value, std]]));
    const moved = last?.seq !== seq || [...values].some(([name, [value]]) => last.values.get(name)?.[0] !== value);
    if (moved && estimate.samples) {
      this.history = this.history.concat({ seq, t: this.trace.at(-1)?.t ?? null, values });
      this.#added += 1;
    }
  }

  #readTrace(kept) {
    this.#read("/trace", (answer) => (this.trace = spliced(traceRows(answer, this.outputs), this.trace, kept)));
  }

  #readHistory(kept) {
    this.#read("/history", (answer) => {
      this.history = spliced(historyRows(answer), this.history, kept);
      this.#added = 0;
    });
  }

  /** Whether an answer of the server is still to come. */
  get incomplete() {
    return this.#reading.size > 0;
  }

  async #read(part, use) {
    if (this.#reading.has(part)) return;
    this.#reading.add(part);
    const answer = await get(sessionPath(this.id, part), this.signal).catch(() => null);
    this.#reading.delete(part);
    if (!answer) return; // the socket reports a lost server, and everything is read again when it is back
    use(answer);
    this.onChange();
  }
}
