// The fleet: counts by verdict, the list, and one parameter compared.

import { amendAddress } from "../address.js";
import { get, may } from "../api.js";
import { openCreate } from "../create.js";
import { button, fill, h } from "../dom.js";
import { count, counted, rate } from "../format.js";
import { watch } from "../live.js";
import { badge, isSilent } from "../verdicts.js";
import { comparePanel } from "./compare.js";
import { GROUPS, isOrder, searched, sorted } from "./ranking.js";
import { sessionTable } from "./table.js";
import { welcome } from "./welcome.js";

const LABELS = {
  all: () => "All",
  attention: () => badge("alert", "Need attention"),
  silent: () => badge("silent", "Silent"),
};

/** The socket lists the first 10,000 sessions. This reads the others. */
async function sessionsAfter(after, signal) {
  const pages = [];
  while (after) {
    const page = await get(`v1/sessions?${new URLSearchParams({ after, limit: 10_000 })}`, signal);
    pages.push(page.sessions);
    after = page.next;
  }
  return pages.flat();
}

export function fleetView(query, signal) {
  const state = {
    search: query.get("search") ?? "",
    group: Object.hasOwn(GROUPS, query.get("group")) ? query.get("group") : "all",
    order: isOrder(query.get("order")) ? query.get("order") : "verdict",
    reversed: query.has("reversed"),
    page: Math.max(0, parseInt(query.get("page"), 10) - 1 || 0),
  };
  let [first, further, time, reading] = [null, [], 0, false];

  function change(changes) {
    Object.assign(state, { page: 0 }, changes);
    amendAddress({
      search: state.search,
      group: state.group === "all" ? null : state.group,
      order: state.order === "verdict" ? null : state.order,
      reversed: state.reversed ? 1 : null,
      page: state.page ? state.page + 1 : null,
    });
    render();
  }

  const search = h("input.search", {
    type: "search",
    placeholder: "Search ids, tags, models",
    "aria-label": "Search sessions",
  });
  const tiles = Object.keys(GROUPS).map((group) =>
    button([h("span", LABELS[group]?.() ?? badge(group)), h("b")], () => change({ group })),
  );
  const onSort = (order) => change({ order, reversed: order === state.order && !state.reversed });
  const table = sessionTable(onSort, (page) => change({ page }));
  const compare = comparePanel(query, signal);
  const totals = h("span.muted", "Loading…");
  const groups = h(".tiles", { role: "group", "aria-label": "Show only" }, tiles);
  const content = h(".stack.live", { hidden: true }, groups, h(".fleet", table.element, compare.element));
  const empty = h("div", { hidden: true }, welcome());

  function render() {
    if (!first) return;
    const last = first.at(-1)?.id;
    const sessions = first.concat(further.filter((session) => session.id > last));
    const found = searched(sessions, state.search);
    [content.hidden, search.hidden, empty.hidden] = [!sessions.length, !sessions.length, sessions.length > 0];
    const flow = sessions.reduce((sum, session) => sum + (isSilent(session, time) ? 0 : session.rate), 0);
    fill(totals, counted(sessions.length, "session"), flow > 0 && ` · ${rate(flow)} in all`);
    Object.entries(GROUPS).forEach(([group, belongs], index) => {
      const members = found.filter((session) => belongs(session, time));
      fill(tiles[index].lastChild, count(members.length));
      tiles[index].ariaPressed = String(group === state.group);
      if (group !== state.group) return;
      table.update(sorted(members, state.order, state.reversed, time), state, time);
      compare.update(members);
    });
  }

  async function receive(message) {
    [first, time] = [message.sessions, message.time];
    if (!message.next) further = [];
    render();
    if (!message.next || reading) return;
    reading = true;
    further = await sessionsAfter(message.next, signal).catch(() => further);
    reading = false;
    render();
  }

  function focusSearch(event) {
    if (event.key !== "/" || event.target.closest("input, textarea, dialog")) return;
    event.preventDefault();
    search.focus();
  }

  search.value = state.search;
  search.addEventListener("input", () => change({ search: search.value }));
  addEventListener("keydown", focusSearch, { signal });
  watch({ every: 1 }, signal, receive, ({ message }) => fill(totals, message));
  const create = may("feed") && button("New session", openCreate, { class: "primary" });
  return h(".stack", h(".heading", h(".title", h("h1", "Fleet"), totals), h(".tools", search, create)), empty, content);
}
