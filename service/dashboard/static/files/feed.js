// Feeds a log file to a session that exists.

import { get, sessionPath } from "../api.js";
import { openDialog } from "../dialog.js";
import { button, field, h } from "../dom.js";
import { optionFields } from "./options.js";
import { feedFile, lastChoices } from "./sending.js";
import { columnField, signalList } from "./signals.js";
import { openStart } from "./start.js";

export function openFeed(session, { inputs, outputs }, files) {
  const last = lastChoices(session.epoch);
  const column = (role) => (name) => {
    const value = last?.columns.find((one) => one.name === name)?.column;
    return { role, name, control: columnField({ placeholder: name, value }) };
  };
  const columns = [...inputs.map(column("input")), ...outputs.map(column("output"))];
  const [options, found] = [optionFields(last?.options, ["dt"]), signalList()];
  const again = h("input", { type: "checkbox" });
  const offer = h("label.choice", { hidden: true }, again, "Learn it again");

  async function submit(signal) {
    const typed = columns.map(({ role, name, control }) => ({ role, name, column: control.value.trim() }));
    try {
      await feedFile(
        session.id,
        files,
        { columns: typed, options: options.values() },
        { again: again.checked },
        signal,
      );
    } catch (refusal) {
      found.show(refusal.body?.signals ?? []);
      offer.hidden &&= !refusal.message.includes("--again");
      throw options.explain(refusal);
    }
  }

  /** The session itself knows the formulas of its last feed, wherever that came from. */
  async function recallFormulas() {
    const { cursor } = await get(sessionPath(session.id), dialog.signal);
    for (const [name, formula] of Object.entries(cursor?.formulas ?? {})) {
      const control = columns.find((one) => one.name === name)?.control;
      if (control && control.value === control.defaultValue && !formula.endsWith("…")) control.value = formula;
    }
  }

  function startInstead() {
    dialog.close();
    openStart(files);
  }

  const hint = "Each signal is looked up in the file by its name. Or give a column, or an expression such as ";
  const content = [
    session.connected &&
      h("p.warning", "A feed is connected to this session. The file takes its place, and that feed is cut off."),
    session.paused &&
      h("p.warning", "Learning is paused, so the file will be predicted but not learned from. Resume learning first."),
    h("p.muted", hint, h("code", "speed_kmh / 3.6"), "."),
    h(
      ".fields",
      columns.map(({ name, role, control }) => field(`${name} (${role})`, control)),
    ),
    options.element,
    found.element,
    offer,
    h("p", button("Start a new session from this file instead", startInstead, { class: "link" })),
  ];
  const title = `Feed ${files.log.name} to ${session.id}`;
  const dialog = openDialog({ title, content, action: "Feed", submit, wide: true });
  recallFormulas().catch(() => {}); // feeding reports a server that is away
}
