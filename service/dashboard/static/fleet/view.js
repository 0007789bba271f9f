// The fleet: counts by verdict, the list, and one parameter compared.

import { amendAddress, fleetLink, noteFleetLink } from "../address.js";
import { get, may } from "../api.js";
import { openCreate } from "../create.js";
import { button, fill, h } from "../dom.js";
import { fileButton } from "../files/drops.js";
import { openStart } from "../files/start.js";
import { count, counted, rate } from "../format.js";
import { watch } from "../live.js";
import { badge, isIdle } from "../verdicts.js";
import { comparePanel } from "./compare.js";
import { GROUPS, isOrder, sorted } from "./ranking.js";
import { searched } from "./search.js";
import { sessionTable } from "./table.js";
import { welcome } from "./welcome.js";

const LABELS = {
  all: () => "All",
  attention: () => badge("alert", "Need attention"),
  silent: () => badge("silent", "Silent"),
};

// Where the user was when the fleet was left: {hash, top, link}.
let place = null;

function keepPlace(root, signal) {
  const earlier = place?.hash === noteFleetLink() ? place : null;
  signal.addEventListener("abort", () => {
    place = {
      hash: fleetLink(),
      top: scrollY,
      link: root.contains(document.activeElement) && document.activeElement.href,
    };
  });
  return function comeBack() {
    if (!earlier) return;
    scrollTo(0, earlier.top);
    [...root.querySelectorAll("td a")].find(({ href }) => href === earlier.link)?.focus({ preventScroll: true });
  };
}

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
    show: query.get("show") === "compare" ? "compare" : "list",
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
      show: state.show === "list" ? null : state.show,
    });
    render();
  }

  const search = h("input.search", {
    type: "search",
    placeholder: "Search ids, tags, alerts",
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
  // Where the two do not fit side by side, one is shown at a time.
  const tabs = Object.entries({ list: "List", compare: "Compare" }).map(([value, label]) =>
    button(label, () => change({ show: value, page: state.page }), { value }),
  );
  const both = h(".fleet", table.element, compare.element);
  const content = h(".stack.live", { hidden: true }, groups, h(".joined.tabs", tabs), both);
  const comeBack = keepPlace(content, signal);
  const empty = h("div", { hidden: true }, welcome());

  function render() {
    if (!first) return;
    const last = first.at(-1)?.id;
    const sessions = first.concat(further.filter((session) => session.id > last));
    const found = searched(sessions, state.search);
    [content.hidden, search.hidden, empty.hidden] = [!sessions.length, !sessions.length, sessions.length > 0];
    const flow = sessions.reduce((sum, session) => sum + (isIdle(session, time) ? 0 : session.rate), 0);
    fill(totals, counted(sessions.length, "session"), flow > 0 && ` · ${rate(flow)} in all`);
    both.dataset.show = state.show;
    for (const tab of tabs) tab.ariaPressed = String(tab.value === state.show);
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
    const opening = !first;
    [first, time] = [message.sessions, message.time];
    if (!message.next) further = [];
    render();
    if (opening) comeBack();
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
  const create = may("feed") && [
    button("New session", openCreate),
    fileButton("Start from a file…", openStart, { class: "primary" }),
  ];
  return h(".stack", h(".heading", h(".title", h("h1", "Fleet"), totals), h(".tools", search, create)), empty, content);
}
