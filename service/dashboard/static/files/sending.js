// Sends a file to the server's reader, and remembers what was chosen for it and what came of it.

import { request, sessionPath } from "../api.js";
import { button, fill, h, toast } from "../dom.js";
import { withoutFlags } from "./options.js";

const CHOICES = "thetahat.choices";
const MOST_REMEMBERED = 200;
let lastFed = null;

const remembered = () => JSON.parse(localStorage.getItem(CHOICES) ?? "[]");

/** {columns, options} of the last file that this browser fed to the session. An id may be used again, an epoch not. */
export const lastChoices = (epoch) => remembered().find((entry) => entry.epoch === epoch);

export const forgetChoices = () => localStorage.removeItem(CHOICES);

/** `options` has a text or a list of texts for each key of the query. */
export async function sendFile(path, { log, database, table = new Blob() }, { ignore = "", ...options }, signal) {
  const given = {
    name: log.name,
    dbc_bytes: database.size,
    ...(table.size && { table_bytes: table.size }),
    ignore: ignore.match(/[^\s,]+/g) ?? [],
    ...options,
  };
  const query = new URLSearchParams(
    Object.entries(given).flatMap(([key, value]) => [value].flat().map((one) => [key, one])),
  );
  return (await request(`${path}?${query}`, { method: "POST", body: new Blob([database, table, log]), signal })).json();
}

const canLabel = (name) => /^[\p{L}_][\p{L}\p{N}_ .]*$/u.test(name);

/** As on the command line: NAME=COLUMN, or, if a name cannot stand before "=", each bare column in its turn. */
export function columnOptions(columns) {
  const inTurn = columns.some(({ name, column }) => column && !canLabel(name));
  const option = ({ name, column }) => (!column ? name : canLabel(name) ? `${name}=${column}` : column);
  const given = columns.filter(({ column }) => column || inTurn);
  return Object.fromEntries(
    ["input", "output"].map((role) => [role, given.filter((one) => one.role === role).map(option)]),
  );
}

/** `choices` is {columns: [{role, name, column}], options}, and `more` is the rest of the query. */
export async function feedFile(id, files, choices, more, signal) {
  const stopped = () => toast(`Stopped feeding ${files.log.name}. Rows that were learned by then stay learned.`);
  const query = { ...columnOptions(choices.columns), ...choices.options, ...more };
  signal.addEventListener("abort", stopped);
  const answering = sendFile(sessionPath(id, "/log"), files, query, signal);
  const { lines, epoch } = await answering.finally(() => signal.removeEventListener("abort", stopped));
  const others = remembered().filter((entry) => entry.epoch !== epoch);
  localStorage.setItem(CHOICES, JSON.stringify([{ epoch, ...choices }, ...others].slice(0, MOST_REMEMBERED)));
  lastFed = { epoch, name: files.log.name, lines };
  dispatchEvent(new Event("fed"));
}

/** What became of the rows of a file that was just fed to this session. */
export function fedNote(epoch, signal) {
  const element = h("section.panel.fed", { role: "status", hidden: true });

  function dismiss() {
    element.hidden = true;
    document.querySelector("main").focus({ preventScroll: true });
  }

  function show() {
    if (lastFed?.epoch !== epoch) return;
    const lines = lastFed.lines.map((line) => h("p.muted", withoutFlags(line)));
    fill(element, h("header", h("h2", `Fed ${lastFed.name}`), button("Done", dismiss, { class: "quiet" })), lines);
    [element.hidden, lastFed] = [false, null];
  }

  addEventListener("fed", show, { signal });
  show();
  return element;
}
