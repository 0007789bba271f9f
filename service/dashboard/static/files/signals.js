// A file's signals, each with a small plot.

import { fill, h } from "../dom.js";
import { count, figure, rate } from "../format.js";

const SVG = "http://www.w3.org/2000/svg";
const MOST_UNFILTERED = 12;

/** A bar from the lowest to the highest reading of each part of the file. A part without readings stays empty. */
function sparkline({ name, min, max, low, high }) {
  const height = (value) => (max > min ? 22 - (20 * (value - min)) / (max - min) : 12).toFixed(1);
  const bars = low.map((value, index) =>
    value == null ? "" : `M${index} ${height(value)}h1V${height(high[index])}h-1z`,
  );
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS(SVG, tag));
  const attributes = { viewBox: `0 0 ${low.length} 24`, preserveAspectRatio: "none", role: "img", class: "sparkline" };
  for (const [key, value] of Object.entries(attributes)) svg.setAttribute(key, value);
  svg.setAttribute("aria-label", `${name} through the file`);
  path.setAttribute("d", bars.join(""));
  svg.append(path);
  return svg;
}

function row(signal, control) {
  const [least, most] = [signal.min, signal.max].map((value) => figure(value, 4));
  const range = `${signal.min < signal.max ? `${least} to` : "always"} ${most} ${signal.unit}`;
  const pace = signal.rate ? rate(signal.rate) : `${count(signal.readings)} readings`;
  return h("li", h("div", h("b", signal.name), h("small", `${range} · ${pace}`)), sparkline(signal), control?.(signal));
}

/** `show(signals, control)` lists them, with `control(signal)` beside each. Fields may name `choices` as their list. */
export function signalList() {
  const choices = h("datalist", { id: "log-signals" });
  const filter = h("input", { type: "search", placeholder: "Find a signal", "aria-label": "Find a signal" });
  const list = h("ul.signals", { tabindex: 0, "aria-label": "Signals in the file" });
  const element = h(".stack.close", { hidden: true }, filter, list, choices);

  function narrow() {
    const sought = filter.value.trim().toLowerCase();
    for (const item of list.children) item.hidden = !item.querySelector("b").textContent.toLowerCase().includes(sought);
  }

  function show(signals, control) {
    [element.hidden, filter.hidden] = [!signals.length, signals.length <= MOST_UNFILTERED];
    list.replaceChildren(...signals.map((signal) => row(signal, control)));
    fill(
      choices,
      signals.map(({ name }) => h("option", { value: name })),
    );
    narrow();
  }

  filter.addEventListener("input", narrow);
  filter.addEventListener("keydown", (event) => event.key === "Enter" && event.preventDefault());
  return { element, show };
}

export const columnField = (attributes) => h("input", { list: "log-signals", autocapitalize: "none", ...attributes });
