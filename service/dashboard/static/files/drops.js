// Takes the files that are dropped anywhere on the page, or chosen with a button.

import { may } from "../api.js";
import { dialogIsOpen } from "../dialog.js";
import { button, fill, h, toast } from "../dom.js";

const isDatabase = (file) => file.name.toLowerCase().endsWith(".dbc");
const veil = h(".veil", { hidden: true }, h("p"));
let targets = [];

/** Calls `use({log, database})`. The database is a CAN log's DBC file, and otherwise empty. */
function take(files, use) {
  const [logs, databases] = [files.filter((file) => !isDatabase(file)), files.filter(isDatabase)];
  if (!may("feed")) toast("This token may only read, so it cannot feed a file.");
  else if (logs.length !== 1 || databases.length > 1) toast("Choose one log, with its DBC file if it is a CAN log.");
  else use({ log: logs[0], database: databases[0] ?? new Blob() });
}

/** Until `signal` aborts, dropped files go to `use`, rather than to what had them before. */
export function claimDrops(invitation, use, signal) {
  const target = { invitation, use };
  targets.push(target);
  signal.addEventListener("abort", () => (targets = targets.filter((other) => other !== target)));
}

export function fileButton(label, use, attributes = {}) {
  const picker = h("input", { type: "file", multiple: true, hidden: true });
  picker.addEventListener("change", () => {
    if (picker.files.length && !dialogIsOpen()) take([...picker.files], use);
    picker.value = "";
  });
  return [button(label, () => picker.click(), { title: "Or drop a file on this page", ...attributes }), picker];
}

function listen(target, kind, handle) {
  target.addEventListener(kind, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault(); // a file must never replace the page
    handle?.(dialogIsOpen() ? undefined : targets.at(-1), event);
  });
}

listen(window, "dragover");
listen(veil, "dragleave", () => (veil.hidden = true));
listen(window, "dragenter", (target) => {
  veil.hidden = !target;
  fill(veil.firstChild, target?.invitation);
});
listen(window, "drop", (target, { dataTransfer }) => {
  veil.hidden = true;
  if (target) take([...dataTransfer.files], target.use);
});
document.body.append(veil);
