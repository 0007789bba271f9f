// Fills a preset's signals from a file, and its constants and first guesses by hand.

import { field, fill, h } from "../dom.js";
import { columnField } from "./signals.js";

const fieldsOf = (parts) =>
  h(
    ".fields.broad",
    parts.map((part) => part.element),
  );

const withUnit = (name, unit) => (unit ? `${name} (${unit})` : name);

/** The reader converts a signal whose unit the file states, and nothing else. */
function unitNote(unit, column, signals) {
  const source = signals.find(({ name }) => name === column);
  if (!unit || !column) return "";
  if (source?.unit) return `In ${source.unit} in the file.`;
  return source ? `The file gives no unit. If it is not ${unit}, convert it with an expression.` : "";
}

function signalField(wanted, signals) {
  const { name, unit, about, optional, in_place_of: other, column } = wanted;
  const control = columnField({ value: column, required: !optional, placeholder: optional && "optional" });
  const hint = h("span");
  const meaning = other ? `In place of ${other}` : about;
  const note = () => fill(hint, meaning && `${meaning}. `, unitNote(unit, control.value.trim(), signals));
  control.addEventListener("input", note);
  note();
  return { ...wanted, control, element: field(withUnit(name, unit), control, hint) };
}

function settingField({ kind, name, value, unit, about }) {
  if (kind === "switch") {
    const control = h("input", { type: "checkbox", checked: Boolean(value) });
    return { kind, name, element: h("label.choice", control, about || name), read: () => control.checked };
  }
  if (kind === "table") {
    const control = h("input", { type: "file", required: true });
    const hint = "Your own curve, as a CSV file of two columns, x and y. The result is only as right as this curve.";
    return { kind, name, control, element: field(name, control, hint) };
  }
  const control = h("input", { type: "number", step: "any", placeholder: value });
  return {
    kind,
    name,
    element: field(withUnit(name, unit), control),
    read: () => (control.value ? control.valueAsNumber : null),
  };
}

export function presetForm(preset, signals) {
  const columns = preset.signals.map((wanted) => signalField(wanted, signals));
  const settings = preset.settings.map(settingField);
  const ofKind = (...kinds) => settings.filter(({ kind }) => kinds.includes(kind));
  const columnOf = (name) => columns.find((one) => one.name === name).control.value.trim();

  /** A stand-in is asked for only while the signal that it stands in for is not given. */
  function showStandIns() {
    for (const { in_place_of: other, element, control } of columns) {
      element.hidden = control.disabled = Boolean(other && columnOf(other));
    }
  }

  function choices() {
    const asked = columns.filter(({ control }) => !control.disabled);
    const typed = asked.map(({ role, name }) => ({ role, name, column: columnOf(name) }));
    const set = settings.filter(({ read }) => read?.() != null).map(({ name, read }) => `${name}=${read()}`);
    const without = typed.filter(({ column }) => !column).map(({ name }) => name);
    const table = ofKind("table").find(({ control }) => control.files.length);
    return {
      columns: typed.filter(({ column }) => column),
      more: { preset: preset.name, set, without, ...(table && { table: table.name }) },
      table: table?.control.files[0],
    };
  }

  const group = (title, parts) => parts.length > 0 && [h("h3", title), fieldsOf(parts)];
  const element = h(
    ".stack.close",
    { oninput: showStandIns },
    h(
      "p.muted",
      `${preset.about} Give each signal a column of the file, or an expression such as `,
      h("code", "kmh / 3.6"),
      ".",
    ),
    group(
      "Inputs",
      columns.filter(({ role }) => role === "input"),
    ),
    group(
      "Outputs",
      columns.filter(({ role }) => role === "output"),
    ),
    group("What is known", ofKind("constant", "table", "switch")),
    h("details", h("summary", "First guesses"), fieldsOf(ofKind("guess"))),
  );
  showStandIns();
  return { element, choices };
}
