// The list of sessions, a page at a time.

import { sessionLink } from "../address.js";
import { button, fill, fillKeyed, h } from "../dom.js";
import { ago, count, denoised, figure, rate } from "../format.js";
import { badge, isIdle, isSilent, sessionNotes, tagList, verdictBadges } from "../verdicts.js";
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
  const { rmse, hold_rmse, poor, status } = session.summary;
  const share = errorShare(session);
  const cells = {
    id: [h("a", { href: sessionLink(session.id) }, session.id), tagList(session)],
    verdict: [
      session.failure ? badge("invalid", `Failed: ${session.failure}`) : verdictBadges(status, poor),
      isStalled(session, now) && badge("alert", "Feed stalled"),
      sessionNotes(session),
    ],
    model: session.model,
    fit: [figure(denoised(rmse, hold_rmse)), share != null && h("small.wide-only", `${figure(share, 2)}× hold`)],
    rate: rate(isIdle(session, now) ? 0 : session.rate),
    samples: count(session.samples),
    seen: ago(session.last_seen, now),
  };
  return h(
    isSilent(session, now) ? "tr.stale" : "tr",
    { "data-key": session.id },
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
  const turner = (label, step) => button(label, ({ target }) => target.ariaDisabled === "false" && onPage(page + step));
  const [previous, next] = [turner("Previous", -1), turner("Next", 1)];
  const footer = h("footer.pager", position, previous, next);
  const none = h("p.empty", "No session matches.");
  let page = 0;

  function update(sessions, state, now) {
    const pages = Math.ceil(sessions.length / PAGE_ROWS);
    page = Math.max(0, Math.min(state.page, pages - 1));
    const [start, end] = [page * PAGE_ROWS, Math.min((page + 1) * PAGE_ROWS, sessions.length)];
    fillKeyed(
      body,
      sessions.slice(start, end).map((session) => row(session, now)),
    );
    COLUMNS.forEach(([name], index) => {
      const ascending = ["id", "model", "seen"].includes(name) !== state.reversed;
      headings[index].ariaSort = name === state.order ? (ascending ? "ascending" : "descending") : null;
    });
    fill(position, `${count(start + 1)}–${count(end)} of ${count(sessions.length)}`);
    // A button that is really disabled would drop the focus.
    [previous.ariaDisabled, next.ariaDisabled] = [String(page === 0), String(page >= pages - 1)];
    [footer.hidden, none.hidden] = [pages < 2, pages > 0];
  }

  const table = h("table.sessions", { "aria-label": "Sessions" }, h("thead", h("tr", headings)), body);
  return { element: h("section.panel.flush", table, none, footer), update };
}
