// A session's alerts with their states, and the dialog that edits them and its tags.

import { get, may, patch, sessionPath } from "../api.js";
import { openDialog } from "../dialog.js";
import { button, field, fill, h, panel } from "../dom.js";
import { sentence } from "../format.js";
import { badge } from "../verdicts.js";

const LOOKS = { raised: "alert", clear: "trusted", unknown: "unknown" };

/** Rows of text fields that can be added and removed. `columns` has the attributes of each field, by its label. */
function rowEditor(noun, columns) {
  const rows = h(".stack.close");

  function addRow(values = []) {
    const inputs = Object.values(columns).map((attributes, index) =>
      h("input", { autocapitalize: "none", ...attributes, value: values[index] }),
    );
    function remove() {
      row.remove();
      adder.focus();
    }
    const fields = Object.keys(columns).map((label, index) => field(label, inputs[index]));
    const row = h(".row-of-fields", fields, button("Remove", remove, { class: "quiet" }));
    rows.append(row);
    return inputs[0];
  }

  /** The rest of each row, by its first field. */
  function read() {
    const values = [...rows.children].map((row) => [...row.querySelectorAll("input")].map(({ value }) => value.trim()));
    const twice = values.find(([name], index) => values.findIndex(([other]) => other === name) < index);
    if (twice) throw new Error(`The ${noun} “${twice[0]}” is there twice.`);
    return values;
  }

  const adder = button(`Add ${noun}`, () => addRow().focus());
  return { content: [rows, h("p", adder)], addRow, read };
}

/** A merge patch of only what differs, so that it undoes no one else's edit. */
function changes(before, entries) {
  const after = new Map(entries);
  const removed = Object.keys(before).filter((name) => !after.has(name));
  const changed = entries.filter(([name, value]) => JSON.stringify(value) !== JSON.stringify(before[name]));
  return Object.fromEntries([...removed.map((name) => [name, null]), ...changed]);
}

function openEditor(id, example) {
  const alerts = rowEditor("alert", {
    Name: { required: true },
    "Raised when": { required: true, placeholder: `${example} > 2000` },
    "For seconds": { type: "number", min: 0, step: "any", placeholder: 0 },
  });
  const tags = rowEditor("tag", { Key: { required: true }, Value: {} });
  let spec = { alerts: {}, tags: {} };

  async function load(signal) {
    ({ spec } = await get(sessionPath(id), signal));
    for (const [name, { when, hold }] of Object.entries(spec.alerts)) alerts.addRow([name, when, hold]);
    for (const pair of Object.entries(spec.tags)) tags.addRow(pair);
  }

  function submit() {
    const edited = alerts.read().map(([name, when, hold]) => [name, { when, hold: Number(hold) }]);
    return patch(sessionPath(id), { alerts: changes(spec.alerts, edited), tags: changes(spec.tags, tags.read()) });
  }

  const hint = h(
    "p.muted",
    ["A condition on parameters is unknown until they are trusted. ", h("code", "misfit"), " holds while the model "],
    ["does not fit, and ", h("code", "silent"), " while no samples come. All that was learned is kept."],
  );
  const content = [hint, alerts.content, h("h3", "Tags"), tags.content];
  openDialog({ title: `Alerts and tags of ${id}`, content, action: "Save", submit, wide: true }).busy(load);
}

export function alertsPanel(id) {
  let example;
  const list = h("ul.findings");
  const none = h("p.muted", "None are set.");
  const edit = button("Edit…", () => openEditor(id, example), {
    class: "quiet state",
    "aria-label": "Edit alerts and tags",
  });
  const element = panel("Alerts", may("admin") && edit, list, none);
  const item = ([name, { state, reason }]) =>
    h("li", h("header", h("b", name), badge(LOOKS[state], sentence(state))), h("p.reason", reason.replaceAll("`", "")));

  function update({ session, estimate }) {
    const states = Object.entries(session.alert_states);
    [example] = Object.keys(estimate.parameters);
    [none.hidden, element.hidden] = [states.length > 0, !states.length && !may("admin")];
    fill(list, states.map(item));
  }

  return { element, update };
}
