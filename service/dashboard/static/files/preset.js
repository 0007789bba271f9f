// Fills a preset's signals from a file, and its constants by hand.

import { field, h } from "../dom.js";
import { columnField } from "./signals.js";

const spelling = (name) => name.toLowerCase().replace(/[^\p{L}\p{N}]/gu, "");

/** The one signal that is called so, with or without its unit. */
function namesake(name, signals) {
  const fits = (one) => [spelling(name), spelling(name + one.unit)].includes(spelling(one.name));
  const found = signals.filter(fits);
  return found.length === 1 ? found[0].name : "";
}

export function presetForm(preset, spec, signals) {
  const column = (role) => (name) => ({
    role,
    name,
    control: columnField({ value: namesake(name, signals), required: true }),
  });
  const columns = [...spec.inputs.map(column("input")), ...spec.outputs.map(column("output"))];
  const constants = Object.entries(spec.model.constants ?? {}).map(([name, value]) => ({
    name,
    control: h("input", { type: "number", step: "any", value, required: true }),
  }));
  const fields = (list, label) =>
    h(
      ".fields",
      list.map((one) => field(label(one), one.control)),
    );
  const element = h(
    ".stack.close",
    h(
      "p.muted",
      "Give each a signal of the file, a number, or an expression such as ",
      h("code", "torque * 12.5"),
      ".",
    ),
    fields(columns, ({ name, role }) => `${name} (${role})`),
    constants.length > 0 && [h("h3", "Constants"), fields(constants, ({ name }) => name)],
  );
  const choices = () => ({
    columns: columns.map(({ role, name, control }) => ({ role, name, column: control.value.trim() })),
    more: { preset, constant: constants.map(({ name, control }) => `${name}=${control.value}`) },
  });
  return { element, choices };
}
