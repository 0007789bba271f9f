// Feeds a log file to the session. The server reads it, with the reader of `thetahat feed`.

import { request, sessionPath } from "../api.js";
import { openDialog } from "../dialog.js";
import { field, fill, h, toast } from "../dom.js";
import { count, figure, rate } from "../format.js";

const OPTIONS = [
  ["learn_when", "Learn only when", "always"],
  ["time", "Time column", "automatic"],
  ["time_unit", "Time unit", ["s", "ms", "us", "ns", "min", "h", "d"]],
  ["dates", "Dates", ["day-first", "month-first"]],
  ["decimal", "Decimal sign", ["point", "comma"]],
  ["encoding", "Encoding", "utf-8"],
  ["ignore", "Ignore on CAN", "bus or sender"],
];

const isDatabase = (file) => file.name.toLowerCase().endsWith(".dbc");

const canLabel = (name) => /^[\p{L}_][\p{L}\p{N}_ .]*$/u.test(name);

/** As on the command line: NAME=COLUMN, or, for a name that cannot stand before "=", the bare column in its turn. */
function columnOption(name, column) {
  if (!column) return name;
  return canLabel(name) ? `${name}=${column}` : column;
}

function signalTable(signals) {
  const numbers = (one) => [count(one.readings), rate(one.rate), figure(one.min, 4), figure(one.max, 4)];
  const headings = ["Readings", "Rate", "Min", "Max"].map((text) => h("th.number", text));
  const rows = signals.map((one) =>
    h(
      "tr",
      h("td", one.name),
      numbers(one).map((text) => h("td.number", text)),
    ),
  );
  return h(
    ".scroll",
    { tabindex: 0 },
    h("table", h("thead", h("tr", h("th", "Signal in the file"), headings)), h("tbody", rows)),
  );
}

/** `files` is one log, and for a CAN log its DBC file. */
export function openUpload(session, { inputs, outputs }, files) {
  const [logs, databases] = [files.filter((file) => !isDatabase(file)), files.filter(isDatabase)];
  if (logs.length !== 1 || databases.length > 1)
    return toast("Choose one log at a time, with its DBC file if it is a CAN log.");
  const [log, database = new Blob()] = [logs[0], databases[0]];
  const columns = [...inputs.map((name) => ["input", name]), ...outputs.map((name) => ["output", name])].map(
    ([role, name]) => ({
      role,
      name,
      control: h("input", { list: "log-signals", placeholder: name, autocapitalize: "none" }),
    }),
  );
  const options = OPTIONS.map(([, , usual]) =>
    Array.isArray(usual)
      ? h(
          "select",
          h("option", { value: "" }, "automatic"),
          usual.map((choice) => h("option", choice)),
        )
      : h("input", { placeholder: usual, autocapitalize: "none" }),
  );
  const [choices, found] = [h("datalist", { id: "log-signals" }), h("div")];

  async function submit() {
    const query = new URLSearchParams({ name: log.name, dbc_bytes: database.size });
    const typed = columns.map(({ role, name, control }) => ({ role, name, column: control.value.trim() }));
    const inTurn = typed.some(({ name, column }) => column && !canLabel(name));
    for (const { role, name, column } of typed) {
      if (column || inTurn) query.append(role, columnOption(name, column));
    }
    for (const [index, { value }] of options.entries()) {
      const [name] = OPTIONS[index];
      const parts = name === "ignore" ? value.split(/[\s,]+/) : [value.trim()];
      for (const part of parts.filter(Boolean)) query.append(name, part);
    }
    try {
      const answer = await request(sessionPath(session.id, `/log?${query}`), {
        method: "POST",
        body: new Blob([database, log]),
      });
      const account = h("pre", { tabindex: 0 }, (await answer.json()).lines.join("\n"));
      openDialog({ title: `Fed ${log.name}`, content: account, action: "Done" });
    } catch (refusal) {
      const signals = refusal.body?.signals ?? [];
      fill(
        choices,
        signals.map((one) => h("option", { value: one.name })),
      );
      fill(found, signals.length > 0 && signalTable(signals));
      if (!dialog.open) toast(`${log.name}: ${refusal.message}`);
      throw refusal;
    }
  }

  const content = [
    session.connected &&
      h("p.warning", "A feed is connected to this session. The file takes its place, and that feed is cut off."),
    h(
      "p.muted",
      "Each signal is looked up in the file by its name. Or give a column, or an expression such as ",
      h("code", "speed_kmh / 3.6"),
      ".",
    ),
    h(
      ".fields",
      columns.map(({ name, role, control }) => field(`${name} (${role})`, control)),
    ),
    h(
      "details",
      h("summary", "More options"),
      h(
        ".fields",
        OPTIONS.map(([, label], index) => field(label, options[index])),
      ),
    ),
    choices,
    found,
  ];
  const { dialog } = openDialog({
    title: `Feed ${log.name} to ${session.id}`,
    content,
    action: "Feed",
    submit,
    wide: true,
  });
  dialog.addEventListener(
    "close",
    () => dialog.querySelector("[aria-busy]") && toast(`${log.name} is still being fed`),
  );
}

export function acceptDrops(signal, onFiles) {
  const veil = h(".veil", { hidden: true }, h("p", "Drop a log file to feed it to this session"));
  const listen = (target, kind, handle) =>
    target.addEventListener(kind, (event) => event.dataTransfer.types.includes("Files") && handle(event), { signal });
  listen(window, "dragenter", () => veil.toggleAttribute("hidden", Boolean(document.querySelector("dialog"))));
  listen(veil, "dragleave", () => (veil.hidden = true));
  listen(window, "drop", ({ dataTransfer }) => {
    veil.hidden = true;
    if (!document.querySelector("dialog")) onFiles([...dataTransfer.files]);
  });
  return veil;
}
