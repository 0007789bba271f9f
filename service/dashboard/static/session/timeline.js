// The stretch of time that all of a session's plots share: following the stream, or paused on what it held then.

import { amendAddress } from "../address.js";
import { Chart, readoutRow } from "../charts/chart.js";
import { button, fill, h, toast } from "../dom.js";
import { axisFor } from "./axis.js";
import { Detail, samplesIn } from "./detail.js";
import { eventTitle } from "./events.js";
import { findBreaks } from "./gaps.js";
import { eventMarks } from "./marks.js";
import { Stretch } from "./stretch.js";

const SPANS = [null, "all"];
const LEAST_SAMPLES_BESIDE_AN_EVENT = 100;

export class Timeline {
  #charts = new Set();
  #held = null;
  #past = null;
  #breaks = null;
  #shown = null;
  #detail;

  /** The view is {span}, where "all" is the whole life and null the recent samples, or {range}, which is paused. */
  constructor(query, recording) {
    this.recording = recording;
    this.#detail = new Detail(recording, () => {
      this.#past = null;
      this.refresh();
    });
    const range = ["from", "to"].map((key) => parseFloat(query.get(key)));
    const span = query.get("span") === "all" ? "all" : parseFloat(query.get("span")) || null;
    this.view = range[0] < range[1] && range.every(Number.isFinite) ? { range } : { span };
    const icon = (sign, label, onclick) => button(sign, onclick, { "aria-label": label, title: label });
    this.spans = SPANS.map((span) => button(span ? "All" : "Recent", () => this.#set({ span })));
    this.pause = button("", () => this.#set(this.view.range ? this.following : { range: this.range }));
    this.caption = h("span.muted");
    this.following = this.view.range ? { span: null } : this.view;
    const steps = [
      icon("‹", "Earlier", () => this.#shift(-0.5)),
      icon("−", "Zoom out", () => this.#scale(2)),
      icon("+", "Zoom in", () => this.#scale(0.5)),
      icon("›", "Later", () => this.#shift(0.5)),
    ];
    const controls = h(".tools", h(".joined", this.spans), h(".joined.icons", steps), this.pause);
    this.element = h(".timeline", { role: "group", "aria-label": "Time range" }, this.caption, controls);
    this.note = h("p.warning", { role: "status", hidden: true });
  }

  #set(view) {
    if (view.range && !(view.range[1] - view.range[0] > 1e-6)) return;
    this.view = view;
    this.#detail.retry();
    if (!view.range) [this.following, this.#held] = [view, null];
    const [from, to] = view.range?.map((end) => Number(end.toFixed(7))) ?? [];
    amendAddress({ from, to, span: view.span });
    this.refresh();
  }

  #shift(share) {
    const step = share * (this.range[1] - this.range[0]);
    this.#set({ range: this.range.map((end) => end + step) });
  }

  #scale(factor) {
    const [from, to] = this.range;
    const span = factor * (to - from);
    this.#set(
      this.view.range
        ? { range: [(from + to - span) / 2, (from + to + span) / 2] }
        : { span: Number(span.toPrecision(4)) },
    );
  }

  /** Pauses with `event` in the middle. The width goes by samples, since a range of time may be mostly pauses. */
  visit(event) {
    this.#held = null;
    this.refresh();
    const place = this.placeOf(event);
    if (place == null) return toast("This happened before the first timestamp, so it has no place on the plots.");
    const { trace } = this.#past;
    const samples = Math.max(LEAST_SAMPLES_BESIDE_AN_EVENT, (trace.at(-1)?.seq - trace[0]?.seq) / 8 || 0);
    const beside = this.placeOf({ sample: event.sample + samples, t: event.t + samples * (this.step || 1) });
    const half = Math.min(beside - place, this.view.range ? (this.range[1] - this.range[0]) / 2 : Infinity);
    this.#set({ range: [place - half, place + half] });
    const inSight = ({ top, bottom }) => top >= 0 && bottom <= innerHeight;
    if (![...this.#charts].some((chart) => inSight(chart.element.getBoundingClientRect()))) {
      this.element.parentElement.scrollIntoView();
    }
  }

  /** The usual seconds between samples, or 0 if they have no timestamps. */
  get step() {
    return this.#breaks.step;
  }

  /** Null for an event without a timestamp, on an axis of timestamps. */
  placeOf(event) {
    return this.axis.of({ seq: event.sample, t: event.t });
  }

  refresh() {
    const { trace, history, events, incomplete } = this.recording;
    if (this.view.range && !incomplete) this.#held ??= { trace, history, events };
    const past = { trace, history, events, ...this.#held, view: this.view, dt: this.dt, incomplete };
    if (Object.keys(past).every((part) => this.#past?.[part] === past[part])) return;
    this.#past = past;
    this.axis = axisFor(past, this.dt);
    const placed = (rows) => rows.map(this.axis.of).filter((x) => x != null);
    const [recent, whole] = [placed(past.trace), placed(past.history)];
    const to = recent.at(-1) ?? whole.at(-1) ?? 1;
    const { span, range } = this.view;
    const start = Math.min(recent[0] ?? to, whole[0] ?? to, placed(this.#detail.rows)[0] ?? to);
    const from = span === "all" ? start : span ? to - Math.abs(span) : recent.length > 1 ? recent[0] : start;
    this.range = range ?? [from < to ? from : to - 1, to];
    this.samples = samplesIn(this.range, [...past.trace, ...past.history, ...this.#detail.rows], this.axis);
    const recentOnly = !range && !span;
    // The range means nothing before the axis is known, for which dt may be needed.
    if (!recentOnly && !incomplete && this.dt !== undefined) this.#detail.want(this.samples, past.trace, !range);
    this.#shown = { history: past.history, trace: recentOnly ? past.trace : this.#detail.over(past.trace) };
    this.#breaks = findBreaks(this.#shown);
    this.#render(incomplete || this.#detail.loading ? null : this.#missing());
  }

  #render(missing) {
    const { span, range } = this.view;
    fill(this.pause, range ? "Resume plots" : "Pause plots");
    this.pause.classList.toggle("primary", Boolean(range));
    for (const [index, one] of SPANS.entries()) this.spans[index].ariaPressed = String(!range && span === one);
    fill(
      this.caption,
      range && h("span.badge.paused", "Plots paused"),
      this.axis.title,
      h("span.wide-only", " · drag on a plot to zoom"),
    );
    this.note.hidden = !missing;
    fill(this.note, missing);
    for (const chart of this.#charts) chart.redraw();
  }

  /** Says which signals of the range are not kept, if there are any. */
  #missing() {
    const [{ trace }, { of, label }, [since, until]] = [this.#shown, this.axis, this.samples];
    // Thinning need not keep a range's very first sample.
    const matters = (from, to) => Math.min(to, until) - Math.max(from, since) > (until - since) / 25;
    const index = trace.findIndex(({ seq }, index) =>
      index === 0 ? matters(0, seq) : this.#breaks.trace[index] === "hole" && matters(trace[index - 1].seq, seq),
    );
    if (index < 0 && (trace.length || !until)) return null;
    if (this.#detail.failure) return `Earlier signals could not be read. ${this.#detail.failure}`;
    if (index < 0) return "The signals of this time are not kept.";
    const [from, to] = [trace[index - 1], trace[index]].map((row) => row && label(of(row)));
    return `The signals ${from ? `from ${from} to` : "before"} ${to} are not kept.`;
  }

  #stretch(part) {
    return new Stretch(this.#shown[part], this.#breaks[part], this.axis, this.range);
  }

  /** A chart of `part` on this axis. `describe(stretch)` gives {traces, y, values(row)}, the last for the read-out. */
  chart(label, size, signal, part, describe) {
    const chart = new Chart(label, size, signal, {
      zoom: (...range) => this.#set({ range }),
      reset: () => this.#set(this.following),
      point: (x) => {
        for (const other of this.#charts) other.showCursor(x);
      },
    });
    const figure = (width) => {
      const stretch = this.#stretch(part);
      const { traces, y, values } = describe(stretch);
      const [from, to] = this.range;
      const placed = this.#past.events.map((event) => ({ event, x: this.placeOf(event) }));
      const inRange = placed.filter((mark) => mark.x != null && mark.x >= from && mark.x <= to);
      const marks = eventMarks(inRange, width / (to - from), size !== "low");
      const readout = (at, slack) => {
        const point = stretch.pointAt(at, slack);
        const near = inRange.filter((mark) => Math.abs(mark.x - at) <= slack).slice(0, 3);
        return [
          h(".when", this.axis.label(point?.x ?? at)),
          point ? values(point.row).map((pair) => readoutRow(...pair)) : "No data here",
          near.map(({ event }) => h("p", h("b", `${eventTitle(event)}: `), event.message)),
        ];
      };
      return { traces, y, x: { range: [from, to], ...this.axis.ticks(this.range, width) }, ...marks, readout };
    };
    chart.draw(figure);
    this.#charts.add(chart);
    signal.addEventListener("abort", () => this.#charts.delete(chart));
    return chart;
  }
}
