// The list of sessions, a page at a time.

import { sessionLink } from "../address.js";
import { button, fill, h } from "../dom.js";
import { ago, count, figure, rate } from "../format.js";
import { badge, isSilent, sessionNotes, tagList } from "../verdicts.js";
import { errorShare, isStalled } from "./ranking.js";

const PAGE_ROWS = 50;
const COLUMNS = [
  ["id", "Session", ""],
  ["verdict", "Verdict", "", "Those that need attention come first"],
  ["model", "Model", ".wide-only"],
  ["fit", "Fit (RMSE)", ".number", "The one-step prediction error, and its ratio to that of holding the last value"],
  ["rate", "Rate", ".number"],
  ["samples", "Samples", ".number.wide-only"],
  ["seen", "Last seen", ".number"],
];

function row(session, now) {
  const silent = isSilent(session, now);
  const share = errorShare(session);
  const cells = {
    id: [h("a", { href: sessionLink(session.id) }, session.id), tagList(session)],
    verdict: [
      session.failure ? badge("invalid", `Failed: ${session.failure}`) : badge(session.summary.status ?? "learning"),
      isStalled(session, now) && badge("alert", "Feed stalled"),
      sessionNotes(session),
    ],
    model: session.model,
    fit: [figure(session.summary.rmse), share != null && h("small.wide-only", `${figure(share, 2)}× hold`)],
    rate: rate(silent ? 0 : session.rate),
    samples: count(session.samples),
    seen: ago(session.last_seen, now),
  };
  return h(
    silent ? "tr.stale" : "tr",
    COLUMNS.map(([name, , kind]) => h(`td.${name}${kind}`, cells[name])),
  );
}

export function sessionTable(onSort, onPage) {
  const headings = COLUMNS.map(([name, label, kind, title]) =>
    h(
      `th.${name}${kind}`,
      { scope: "col" },
      button(label, () => onSort(name), { title }),
    ),
  );
  const body = h("tbody");
  const position = h("span.muted");
  const [previous, next] = [button("Previous", () => onPage(page - 1)), button("Next", () => onPage(page + 1))];
  const footer = h("footer.pager", position, previous, next);
  const none = h("p.empty", "No session matches.");
  let page = 0;

  function update(sessions, state, now) {
    const pages = Math.ceil(sessions.length / PAGE_ROWS);
    page = Math.max(0, Math.min(state.page, pages - 1));
    const [start, end] = [page * PAGE_ROWS, Math.min((page + 1) * PAGE_ROWS, sessions.length)];
    const focused = body.contains(document.activeElement) && document.activeElement.href;
    fill(
      body,
      sessions.slice(start, end).map((session) => row(session, now)),
    );
    if (focused) [...body.querySelectorAll("a")].find((link) => link.href === focused)?.focus({ preventScroll: true });
    COLUMNS.forEach(([name], index) => {
      const ascending = ["id", "model", "seen"].includes(name) !== state.reversed;
      headings[index].ariaSort = name === state.order ? (ascending ? "ascending" : "descending") : null;
    });
    fill(position, `${count(start + 1)}–${count(end)} of ${count(sessions.length)}`);
    [previous.disabled, next.disabled] = [page === 0, page >= pages - 1];
    [footer.hidden, none.hidden] = [pages < 2, pages > 0];
  }

  const table = h("table.sessions", { "aria-label": "Sessions" }, h("thead", h("tr", headings)), body);
  return { element: h("section.panel.flush", table, none, footer), update };
}
