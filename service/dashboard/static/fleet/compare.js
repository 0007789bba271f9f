// One parameter across the listed sessions.

import { amendAddress, sessionLink } from "../address.js";
import { get, sessionPath } from "../api.js";
import { Chart } from "../charts/chart.js";
import { button, facts, fill, fillKeyed, h, panel } from "../dom.js";
import { count, figure, measurement } from "../format.js";
import { poll } from "../live.js";
import { badge } from "../verdicts.js";
import { comparisonPlot, MOST_MARKERS } from "./comparison-plot.js";
import { comparison } from "./peers.js";

const FIRST_LISTED = 10;
const MORE_LISTED = 100;
const SAMPLED_SESSIONS = 6;
// Their parameters mean something across vehicles. A network's weights do not.
const NAMED_FIRST = ["equations", "process", "regression"];

const link = (id) => h("a", { href: sessionLink(id) }, id);

function valueItem({ id, value, std, unit, status, standsOut, rank }) {
  const [digits, spread] = measurement(value, std);
  const mark = standsOut ? badge("odd", "Stands out") : status !== "trusted" && badge(status);
  const reading = h("span.reading", h("b", digits), h("small", ` ${spread} ${unit ?? ""}`));
  return h("li", { "data-key": id }, h("small", rank && count(rank)), h("span", link(id), " ", mark), reading);
}

const leftOutItem = ({ id, why }) => h("li", { "data-key": id }, h("small"), link(id), h("small.reading", why));

/** The first rows and any that stand out, and more on request. */
function shortList(label, item, open) {
  const [heading, list] = [h("summary"), h("ol.ranks", { "aria-label": label })];
  const more = button("", () => {
    most += MORE_LISTED;
    const first = list.children.length;
    show(rows);
    if (more.hidden) list.children[Math.min(first, rows.length - 1)].querySelector("a").focus();
  });
  const element = h("details", { open }, heading, list, more);
  let [rows, most] = [[], FIRST_LISTED];

  function show(latest) {
    rows = latest;
    const shown = rows.filter((row, index) => index < most || row.standsOut).slice(0, most + MORE_LISTED);
    [element.hidden, more.hidden] = [!rows.length, shown.length === rows.length];
    fill(heading, `${label} (${count(rows.length)})`);
    fill(more, `Show more (${count(rows.length - shown.length)} left)`);
    fillKeyed(list, shown.map(item));
  }

  return { element, show };
}

export function comparePanel(query, signal) {
  const name = h("input", { list: "parameter-names", placeholder: "Parameter", "aria-label": "Parameter to compare" });
  const names = h("datalist", { id: "parameter-names" });
  const orders = ["lowest", "highest"].map((end) =>
    h("option", { value: end, selected: query.get("first") === end }, `${end} first`),
  );
  const order = h("select", { "aria-label": "Order of the values" }, orders);
  const [note, summary] = [h("p.empty"), h("dl.facts")];
  const pick = (x) => plotted[Math.round(x)] && location.assign(sessionLink(plotted[Math.round(x)].id));
  const chart = new Chart("The parameter in each session", "tall", signal, { pick });
  const lists = {
    trusted: shortList("Trusted", valueItem, true),
    untrusted: shortList("Not trusted", valueItem, true),
    leftOut: shortList("Left out", leftOutItem, false),
  };
  const legend = h(".legend", "With 95% bars. Values on grey are not trusted, and may lie outside the frame");
  const parts = [h("div", chart.element, legend), summary, Object.values(lists).map((list) => list.element)];
  const result = h(".comparison", { hidden: true }, parts);
  let [listed, rows, plotted] = [[], [], []];
  let [wanted, compared] = ["", ""];
  let suggesting = null;

  function render() {
    const found = comparison(rows, listed, order.value === "highest");
    const { trusted, untrusted, otherUnit, without, middle, unit } = found;
    plotted = [...trusted, ...untrusted];
    [result.hidden, note.hidden] = [!plotted.length, plotted.length > 0];
    fill(note, compared ? `No listed session has a parameter “${compared}”.` : "Name a parameter to compare it.");
    if (!plotted.length) return;
    fill(
      summary,
      facts([
        ["Trusted", `${count(trusted.length)} of ${count(plotted.length)}`],
        ["Median of the trusted", trusted.length ? `${figure(middle, 4)} ${unit}` : "–"],
      ]),
    );
    lists.trusted.show(trusted.map((row, index) => ({ ...row, rank: index + 1 })));
    lists.untrusted.show(untrusted);
    lists.leftOut.show([
      ...otherUnit.map(({ id, unit }) => ({ id, why: unit ? `in ${unit}` : "without a unit" })),
      ...without.map(({ id, failure }) => ({ id, why: failure ? "out of service" : `has no ${compared}` })),
    ]);
    chart.draw(() => comparisonPlot(found));
  }

  async function load(parameter) {
    wanted = parameter;
    try {
      const found = parameter ? (await get(`v1/parameters/${encodeURIComponent(parameter)}`, signal)).sessions : [];
      if (parameter === wanted) [rows, compared] = [found, parameter];
      render();
    } catch (refusal) {
      // The values of another parameter must not stand under this name.
      if (compared !== wanted) [rows, result.hidden, note.hidden] = [[], true, false];
      fill(note, refusal.message);
    }
  }

  function choose(typed) {
    const known = [...names.options].map(({ value }) => value);
    const inAnyCase = known.includes(typed) ? typed : known.find((one) => one.toLowerCase() === typed.toLowerCase());
    name.value = inAnyCase ?? typed;
    amendAddress({ compare: name.value });
    load(name.value);
  }

  async function suggest(sessions) {
    const rank = (session) => Number(!NAMED_FIRST.includes(session.model));
    const sampled = sessions
      .filter((session) => !session.failure)
      .sort((a, b) => rank(a) - rank(b))
      .slice(0, SAMPLED_SESSIONS);
    const answers = await Promise.allSettled(sampled.map(({ id }) => get(sessionPath(id, "/theta"), signal)));
    const found = new Set(answers.flatMap(({ value }) => Object.keys({ ...value?.parameters, ...value?.quantities })));
    fill(
      names,
      [...found].slice(0, 200).map((value) => h("option", { value })),
    );
    const untouched = !name.value && name !== document.activeElement && !signal.aborted;
    if (untouched && sessions.length <= MOST_MARKERS && found.size && !rank(sampled[0])) choose([...found][0]);
  }

  function update(sessions) {
    const changed =
      sessions.length !== listed.length || sessions.some((session, index) => session.id !== listed[index].id);
    listed = sessions;
    if (sessions.length) suggesting ??= suggest(sessions);
    if (changed) render();
  }

  name.addEventListener("change", () => choose(name.value.trim()));
  order.addEventListener("change", () => {
    amendAddress({ first: order.value === "highest" ? "highest" : null });
    render();
  });
  poll(2000, signal, () => load(wanted));
  name.value = query.get("compare") ?? "";
  load(name.value);
  return { element: panel("Compare a parameter", h(".tools", name, names, order), note, result), update };
}
