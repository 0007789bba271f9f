// One plot. plotly.js draws the lines and numbers; names and read-outs are the page's own text, which it never parses.

import { fill, h } from "../dom.js";
import { inTurn } from "./pacing.js";
import { loadPlotly } from "./plotly.js";
import { colour } from "./series.js";

const MARGIN = { l: 56, r: 14, t: 16, b: 24 };
// The other formats write superscripts, with inline styles that the content policy forbids.
const EXPONENTS = { exponentformat: "e", minexponent: 5 };
const LEAST_DRAG = 6;

export class Chart {
  #plot = h(".plot", { "data-note": "Loading…" });
  #cursor = h(".cursor", { hidden: true });
  #selection = h(".selection", { hidden: true });
  #tip = h(".tip", { hidden: true });
  #describe = null;
  #figure = null;
  #due = false;
  #visible = false;
  #gone = false;
  #pointer = null;
  #dragFrom = null;

  /** `on` may have zoom(from, to), reset(), point(x or null) and pick(x). */
  constructor(label, size, signal, on = {}) {
    this.on = on;
    const parts = [this.#plot, this.#cursor, this.#selection, this.#tip];
    this.element = h(`.chart.${size}`, { role: "img", "aria-label": label }, parts);
    const sight = new IntersectionObserver(
      (entries) => {
        this.#visible = entries.at(-1).isIntersecting;
        this.#schedule();
      },
      { rootMargin: "200px" },
    );
    const resizing = new ResizeObserver(() => this.redraw());
    for (const observer of [sight, resizing]) observer.observe(this.element);
    addEventListener("themechange", () => this.redraw(), { signal });
    document.addEventListener("visibilitychange", () => this.#schedule(), { signal });
    signal.addEventListener("abort", () => {
      this.#gone = true;
      for (const observer of [sight, resizing]) observer.disconnect();
      globalThis.Plotly?.purge(this.#plot);
    });
    this.#listen();
  }

  /** `describe(width)` gives {traces, x, y, shapes, annotations, readout(x, slack)}. It runs only in sight. */
  draw(describe) {
    this.#describe = describe;
    this.redraw();
  }

  /** Takes away what is drawn, until the next `draw`. */
  clear(note) {
    this.#describe = this.#figure = this.#pointer = null;
    this.#tip.hidden = this.#cursor.hidden = true;
    globalThis.Plotly?.purge(this.#plot);
    this.#plot.dataset.note = note ?? "Loading…";
  }

  redraw() {
    this.#due = true;
    this.#schedule();
  }

  get #width() {
    return this.element.clientWidth - MARGIN.l - MARGIN.r;
  }

  #schedule() {
    if (!this.#due || !this.#visible || !this.#describe || this.#gone || document.hidden) return;
    loadPlotly().then(
      () => inTurn(this.#paint),
      () => setTimeout(() => this.#schedule(), 2000),
    );
  }

  #paint = async () => {
    if (!this.#due || !this.#describe || this.#gone || this.#width < 20) return;
    this.#due = false;
    const { traces, x, y, shapes = [], annotations = [] } = (this.#figure = this.#describe(this.#width));
    const axis = { type: "linear", gridcolor: colour("grid"), zeroline: false, ticklabelstandoff: 4, ...EXPONENTS };
    const layout = {
      width: this.element.clientWidth,
      height: this.element.clientHeight,
      margin: MARGIN,
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      font: { family: colour("font"), size: 11, color: colour("muted") },
      showlegend: false,
      xaxis: { ...axis, tickangle: 0, ...x },
      yaxis: {
        ...axis,
        nticks: Math.round(3 + this.element.clientHeight / 60),
        ...y,
      },
      shapes,
      annotations,
    };
    Plotly.react(this.#plot, traces, layout, { staticPlot: true });
    if (this.#pointer != null) this.#point(this.#pointer);
  };

  #valueAt(pixel) {
    const [from, to] = this.#figure.x.range;
    return from + ((to - from) * (pixel - MARGIN.l)) / this.#width;
  }

  showCursor(x) {
    const [from, to] = this.#figure?.x.range ?? [];
    this.#cursor.hidden = x == null || !(x >= from && x <= to);
    this.#cursor.style.left = `${MARGIN.l + (this.#width * (x - from)) / (to - from)}px`;
  }

  #point(pixel) {
    this.#pointer = pixel;
    const x = pixel == null ? null : this.#valueAt(pixel);
    const readout = x == null ? null : this.#figure.readout(x, this.#valueAt(pixel + 6) - x);
    this.showCursor(x);
    this.on.point?.(x);
    this.#tip.hidden = !readout;
    if (!readout) return;
    fill(this.#tip, readout);
    const left = pixel > this.element.clientWidth / 2 ? pixel - 12 - this.#tip.offsetWidth : pixel + 12;
    this.#tip.style.left = `${Math.max(0, left)}px`;
  }

  #listen() {
    const listen = (kind, handle) =>
      this.element.addEventListener(kind, (event) => {
        const pixel = event.clientX - this.element.getBoundingClientRect().left;
        if (this.#figure) handle(Math.min(Math.max(pixel, MARGIN.l), MARGIN.l + this.#width), event);
      });
    const endDrag = () => {
      this.#dragFrom = null;
      this.#selection.hidden = true;
    };

    listen("pointerdown", (pixel, event) => {
      this.#point(pixel);
      if (!this.on.zoom || event.button) return;
      this.#dragFrom = pixel;
      this.element.setPointerCapture(event.pointerId);
    });
    listen("pointermove", (pixel) => {
      this.#point(pixel);
      if (this.#dragFrom == null) return;
      this.#selection.hidden = false;
      this.#selection.style.left = `${Math.min(pixel, this.#dragFrom)}px`;
      this.#selection.style.width = `${Math.abs(pixel - this.#dragFrom)}px`;
    });
    listen("pointerup", (pixel) => {
      const ends = [this.#dragFrom ?? pixel, pixel].sort((a, b) => a - b);
      endDrag();
      if (ends[1] - ends[0] >= LEAST_DRAG) this.on.zoom(...ends.map((end) => this.#valueAt(end)));
    });
    listen("pointercancel", endDrag);
    listen("pointerleave", () => this.#point(null));
    listen("click", (pixel) => this.on.pick?.(this.#valueAt(pixel)));
    listen("dblclick", () => this.on.reset?.());
  }
}

export const readoutRow = (label, value) => h(".row", h("span", label), h("b", value));
