// The stretch of time that all of a session's plots share: following the stream, or paused on what it held then.

import { amendAddress } from "../address.js";
import { Chart, readoutRow } from "../charts/chart.js";
import { nearest } from "../charts/series.js";
import { button, fill, h } from "../dom.js";
import { axisFor } from "./axis.js";
import { eventTitle } from "./events.js";
import { eventMarks } from "./marks.js";

const SPANS = [null, "all"];

export class Timeline {
  #charts = new Set();
  #held = null;
  #past = null;

  /** The view is {span}, where "all" is the whole life and null the recent samples, or {range}, which is paused. */
  constructor(query, recording) {
    this.recording = recording;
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
  }

  #set(view) {
    if (view.range && !(view.range[1] - view.range[0] > 1e-6)) return;
    this.view = view;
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

  /** Pauses with `event` in the middle. */
  visit(event) {
    this.#held = null;
    this.refresh();
    if (this.placeOf(event) == null) return;
    const half = (this.range[1] - this.range[0]) / (this.view.range ? 2 : 8);
    this.#set({ range: [this.placeOf(event) - half, this.placeOf(event) + half] });
  }

  /** Null for an event without a timestamp, on an axis of timestamps. */
  placeOf(event) {
    return this.axis.of({ seq: event.sample, t: event.t });
  }

  refresh() {
    const { trace, history, events, incomplete } = this.recording;
    if (this.view.range && !incomplete) this.#held ??= { trace, history, events };
    const past = { trace, history, events, ...this.#held, view: this.view, dt: this.dt };
    if (Object.keys(past).every((part) => this.#past?.[part] === past[part])) return;
    this.#past = past;
    this.axis = axisFor(past, this.dt);
    const placed = (rows) => rows.map(this.axis.of).filter((x) => x != null);
    const [recent, whole] = [placed(past.trace), placed(past.history)];
    const to = recent.at(-1) ?? whole.at(-1) ?? 1;
    const { span, range } = this.view;
    const start = Math.min(recent[0] ?? to, whole[0] ?? to);
    const from = span === "all" ? start : span ? to - Math.abs(span) : recent.length > 1 ? recent[0] : start;
    this.range = range ?? [from < to ? from : to - 1, to];

    fill(this.pause, range ? "Resume plots" : "Pause plots");
    this.pause.classList.toggle("primary", Boolean(range));
    for (const [index, one] of SPANS.entries()) this.spans[index].ariaPressed = String(!range && span === one);
    fill(
      this.caption,
      range && h("span.badge.paused", "Plots paused"),
      this.axis.title,
      h("span.wide-only", " · drag on a plot to zoom"),
    );
    for (const chart of this.#charts) chart.redraw();
  }

  /** The rows of "trace" or "history" in the range, with one more at each end, and their places. */
  #visible(part) {
    const rows = this.#past[part].filter((row) => this.axis.of(row) != null);
    const places = rows.map(this.axis.of);
    const start = Math.max(
      0,
      places.findLastIndex((x) => x < this.range[0]),
    );
    const end = places.findIndex((x) => x > this.range[1]) + 1 || rows.length;
    return { rows: rows.slice(start, end), x: places.slice(start, end) };
  }

  /** A chart of `part` on this axis. `describe(rows, x)` gives {traces, y, values(row)}, the last for the read-out. */
  chart(label, size, signal, part, describe) {
    const chart = new Chart(label, size, signal, {
      zoom: (...range) => this.#set({ range }),
      reset: () => this.#set(this.following),
      point: (x) => {
        for (const other of this.#charts) other.showCursor(x);
      },
    });
    const figure = (width) => {
      const { rows, x } = this.#visible(part);
      const { traces, y, values } = describe(rows, x);
      const [from, to] = this.range;
      const placed = this.#past.events.map((event) => ({ event, x: this.placeOf(event) }));
      const inRange = placed.filter((mark) => mark.x != null && mark.x >= from && mark.x <= to);
      const marks = eventMarks(inRange, width / (to - from), size !== "low");
      const readout = (at, slack) => {
        const index = nearest(x, at);
        const near = inRange.filter((mark) => Math.abs(mark.x - at) <= slack).slice(0, 3);
        return (
          rows.length > 0 && [
            h(".when", this.axis.label(x[index])),
            values(rows[index]).map((pair) => readoutRow(...pair)),
            near.map(({ event }) => h("p", h("b", `${eventTitle(event)}: `), event.message)),
          ]
        );
      };
      return { traces, y, x: { range: [from, to], ...this.axis.ticks(this.range, width) }, ...marks, readout };
    };
    chart.draw(figure);
    this.#charts.add(chart);
    signal.addEventListener("abort", () => this.#charts.delete(chart));
    return chart;
  }
}
