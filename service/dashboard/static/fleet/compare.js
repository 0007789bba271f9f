// One parameter across the listed sessions, from lowest to highest.

import { amendAddress, sessionLink } from "../address.js";
import { get, sessionPath } from "../api.js";
import { Chart, readoutRow } from "../charts/chart.js";
import { colour, extent, line, median } from "../charts/series.js";
import { facts, fill, h, panel } from "../dom.js";
import { count, counted, figure, measurement } from "../format.js";
import { every } from "../live.js";
import { badge, VERDICTS } from "../verdicts.js";

const MOST_MARKERS = 300;
const MOST_LISTED = 10;
const SAMPLED_SESSIONS = 6;
// Their parameters mean something across vehicles. A network's weights do not.
const NAMED_FIRST = ["equations", "regression"];

function plotOf(rows) {
  const ranked = rows.map((row, rank) => ({ ...row, rank }));
  const stride = Math.ceil(rows.length / MOST_MARKERS);
  const marked = ranked.filter(({ rank }) => rank % stride === 0 || rank < 10 || rank >= rows.length - 10);
  const traces = Object.entries(VERDICTS).map(([status, { symbol }]) => {
    const group = marked.filter((row) => row.status === status);
    const bars = group.map((row) => 1.96 * (row.std ?? 0));
    return {
      x: group.map((row) => row.rank),
      y: group.map((row) => row.value),
      mode: "markers",
      marker: { symbol, size: rows.length > 60 ? 6 : 10, color: colour(status) },
      error_y: { array: bars, color: `${colour(status)}99`, thickness: 1.2, width: rows.length > 60 ? 0 : 4 },
    };
  });
  const values = rows.map((row) => row.value);
  if (stride > 1)
    traces.unshift(
      line(
        ranked.map((row) => row.rank),
        values,
        "muted",
      ),
    );
  const reach = 2.2 * (median(rows.map((row) => row.std)) ?? 0);
  const tickvals = rows.length > MOST_LISTED ? [0, rows.length >> 1, rows.length - 1] : [...rows.keys()];
  const ticks = { tickvals, ticktext: tickvals.map((rank) => count(rank + 1)) };
  return {
    traces,
    x: { range: [-0.5 - rows.length / 100, rows.length * 1.01 - 0.5], showgrid: false, ...ticks },
    y: { range: extent([values[0] - reach, values.at(-1) + reach]) },
    readout(x) {
      const row = rows[Math.round(x)];
      return (
        row && [readoutRow(row.id, [...measurement(row.value, row.std), row.unit ?? ""].join(" ")), badge(row.status)]
      );
    },
  };
}

/** A short list whole, and of a long one its two ends. */
function endsOf(rows) {
  const item = (rank) => {
    const { id, value, std, unit, status } = rows[rank];
    const [digits, spread] = measurement(value, std);
    const link = h("a", { href: sessionLink(id) }, id);
    return h(
      "li",
      h("small", count(rank + 1)),
      link,
      h("span", h("b", digits), h("small", ` ${spread} ${unit ?? ""}`)),
      badge(status),
    );
  };
  const ranks = [...rows.keys()];
  return (
    rows.length > MOST_LISTED ? [...ranks.slice(0, MOST_LISTED / 2), ...ranks.slice(-MOST_LISTED / 2)] : ranks
  ).map(item);
}

/** Values in different units do not belong on one axis, so only those in the commonest are kept. */
function inOneUnit(rows) {
  const groups = [...Map.groupBy(rows, (row) => row.unit).values()];
  return groups.sort((a, b) => b.length - a.length)[0] ?? [];
}

export function comparePanel(query, signal) {
  const name = h("input", { list: "parameter-names", placeholder: "Parameter", "aria-label": "Parameter to compare" });
  const names = h("datalist", { id: "parameter-names" });
  const note = h("p.empty");
  const summary = h("dl.facts.ruled");
  const pick = (x) => shown[Math.round(x)] && location.assign(sessionLink(shown[Math.round(x)].id));
  const chart = new Chart("The parameter in each session, from lowest to highest", "tall", signal, { pick });
  const ends = h("ol.ranks");
  const legend = h(".legend", "Lowest to highest, with 95% bars");
  const result = h(".comparison", { hidden: true }, h("div", chart.element, legend), ends, summary);
  let [listed, rows, shown] = [[], [], []];
  let [wanted, compared] = ["", ""];
  let due = 0;
  let suggested = false;

  function render() {
    const ids = new Set(listed.map((session) => session.id));
    const matching = rows.filter((row) => ids.has(row.id));
    shown = inOneUnit(matching).sort((a, b) => a.value - b.value);
    [result.hidden, note.hidden] = [!shown.length, shown.length > 0];
    fill(
      note,
      compared
        ? `No listed session has a parameter “${compared}”.`
        : "Name a parameter to see it in every listed session.",
    );
    if (!shown.length) return;
    const withUnit = (value) => `${figure(value, 4)} ${shown[0].unit ?? ""}`;
    const trusted = shown.filter((row) => row.status === "trusted");
    const others = matching.length - shown.length;
    fill(
      summary,
      facts([
        ["Trusted", `${count(trusted.length)} of ${count(shown.length)}`],
        ["Median of the trusted", trusted.length ? withUnit(median(trusted.map((row) => row.value))) : "–"],
        others > 0 && ["Left out", counted(others, "session"), "in another unit"],
      ]),
    );
    fill(ends, endsOf(shown));
    const plotted = shown;
    chart.draw(() => plotOf(plotted));
  }

  async function load(parameter = name.value.trim()) {
    const start = Date.now();
    wanted = parameter;
    due = Infinity;
    try {
      const found = parameter ? (await get(`v1/parameters/${encodeURIComponent(parameter)}`, signal)).sessions : [];
      if (parameter === wanted) [rows, compared] = [found, parameter];
      render();
    } catch (refusal) {
      fill(note, refusal.message);
    }
    // The longer the server takes, the less often it is asked.
    due = Date.now() + Math.max(2000, 20 * (Date.now() - start));
  }

  async function suggest(sessions) {
    const rank = (session) => Number(!NAMED_FIRST.includes(session.model));
    const sampled = sessions
      .filter((session) => !session.failure)
      .sort((a, b) => rank(a) - rank(b))
      .slice(0, SAMPLED_SESSIONS);
    const answers = await Promise.allSettled(sampled.map(({ id }) => get(sessionPath(id, "/theta"), signal)));
    const found = new Set(answers.flatMap(({ value }) => Object.keys(value?.parameters ?? {})));
    fill(
      names,
      [...found].slice(0, 200).map((value) => h("option", { value })),
    );
    const untouched = !name.value && name !== document.activeElement;
    if (!untouched || sessions.length > MOST_MARKERS || !found.size || rank(sampled[0])) return;
    [name.value] = found;
    load();
  }

  function update(sessions) {
    const changed =
      sessions.length !== listed.length || sessions.some((session, index) => session.id !== listed[index].id);
    listed = sessions;
    if (!suggested && sessions.length) {
      suggested = true;
      suggest(sessions);
    }
    if (changed) render();
  }

  name.value = query.get("compare") ?? "";
  name.addEventListener("change", () => {
    amendAddress({ compare: name.value.trim() });
    load();
  });
  every(500, signal, () => wanted && document.body.dataset.link === "live" && Date.now() > due && load(wanted));
  load();
  return { element: panel("Compare a parameter", [name, names], note, result), update };
}
