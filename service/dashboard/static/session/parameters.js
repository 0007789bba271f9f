// A card for each parameter or quantity: its value, unit, verdict in words, and its past with the 95% band.

import { band, extent, key, line, lonePoints, median } from "../charts/series.js";
import { button, fill, h } from "../dom.js";
import { count, denoised, isKnown, measurement } from "../format.js";
import { badge } from "../verdicts.js";

const CARDS_AT_A_TIME = 6;

/** How to plot one name of the history. */
export function describeHistory(name) {
  function pair(row) {
    const [value, std] = row.values.get(name) ?? [null, null];
    return [value, denoised(std, value || 1)];
  }
  return (stretch) => {
    const [{ x, y: value }, { y: std }] = [0, 1].map((part) => stretch.series((row) => pair(row)[part]));
    // The first guesses and their wide band would flatten all that was learned, so they may leave the frame.
    const usual =
      median(std.filter((_, index) => x[index] >= (3 * x[0] + x.at(-1)) / 4 && isKnown(std[index]))) ?? Infinity;
    const framed = value.flatMap((middle, index) => {
      const settled = index === value.length - 1 || !(std[index] > 8 * usual);
      const reach = 1.96 * Math.min(isKnown(std[index]) ? std[index] : 0, 3 * usual);
      return middle != null && settled ? [middle - reach, middle + reach] : [];
    });
    return {
      traces: [
        band(x, value, std, "accent"),
        { ...line(x, value, "accent"), mode: "lines" },
        ...lonePoints(x, value, "accent"),
      ],
      y: { range: extent(framed) },
      values: (row) => [[name, measurement(...pair(row)).join(" ")]],
    };
  };
}

function card(name, timeline, signal) {
  const life = new AbortController();
  const text = h(".reading");
  const chart = timeline.chart(
    `${name} over time`,
    "medium",
    AbortSignal.any([signal, life.signal]),
    "history",
    describeHistory(name),
  );

  function update({ value, std, unit, status, reason }) {
    const [digits, spread] = measurement(value, std);
    fill(
      text,
      h("header", h("h3", name), badge(status)),
      h("p.value", h("b", digits), " ", h("span", spread), " ", h("span.unit", unit ?? "")),
      h("p.reason", reason),
    );
  }

  return {
    element: h("article.panel.parameter", { "aria-label": name, tabindex: -1 }, text, chart.element),
    update,
    life,
  };
}

/** `noun` is "parameter" or "quantity". `update` takes their estimates, by name. */
export function cardSection(title, noun, timeline, signal) {
  const cards = new Map();
  const grid = h(".parameters");
  const filter = h("input", { type: "search", placeholder: `Find a ${noun}`, "aria-label": `Find a ${noun}` });
  const more = button("", () => {
    const first = cards.size;
    most += 2 * CARDS_AT_A_TIME;
    render();
    if (more.hidden) grid.children[first].focus();
  });
  const none = h("p.empty", `No ${noun} matches.`);
  let [parameters, most] = [{}, CARDS_AT_A_TIME];

  function render() {
    const all = Object.keys(parameters);
    const matching = all.filter((name) => name.toLowerCase().includes(filter.value.trim().toLowerCase()));
    const names = matching.slice(0, most);
    for (const [name, { element, life }] of cards) {
      if (names.includes(name)) continue;
      life.abort();
      element.remove();
      cards.delete(name);
    }
    names.forEach((name, index) => {
      if (!cards.has(name)) cards.set(name, card(name, timeline, signal));
      const { element, update } = cards.get(name);
      update(parameters[name]);
      if (grid.children[index] !== element) grid.insertBefore(element, grid.children[index] ?? null);
    });
    filter.hidden = all.length <= CARDS_AT_A_TIME && !filter.value;
    [more.hidden, none.hidden] = [names.length === matching.length, names.length > 0 || !filter.value];
    fill(more, `Show more (${count(matching.length - names.length)} left)`);
  }

  function update(estimates = {}) {
    parameters = estimates;
    element.hidden = !Object.keys(estimates).length;
    render();
  }

  filter.addEventListener("input", render);
  const heading = h(
    "header.section",
    h("h2", title),
    h(".legend", h("span", "estimate ± 1 std"), key("band", "95% band")),
    filter,
  );
  const element = h("section.stack", { "aria-label": title }, heading, grid, none, more);
  return { element, update };
}
