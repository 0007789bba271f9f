// How a file is to be read. The server's reader is that of the command line, and its messages are put in these terms.

import { field, h } from "../dom.js";

// Each has a label, and its choices or what it is when left empty.
const OPTIONS = {
  learn_when: ["Learn only when", "always"],
  time: ["Time column", "automatic"],
  time_unit: ["Time unit", ["s", "ms", "us", "ns", "min", "h", "d"]],
  dt: ["Seconds between rows", "from the time"],
  dates: ["Dates", ["day-first", "month-first"]],
  decimal: ["Decimal sign", ["point", "comma"]],
  encoding: ["Encoding", "utf-8"],
  ignore: ["Ignore", "bus, sender or column"],
};
const OTHER_FLAGS = {
  dbc: "its DBC file, dropped together with it",
  without: "A signal that is left empty",
  set: "A setting",
  again: "“Learn it again”",
};

/** A message of the reader, with the dialog's fields in place of the command's flags. */
export const withoutFlags = (message) =>
  message
    .replace(/--(?:input|output) (?:'([^']+)'|([^\s,]*[^\s,.]))/g, (_, quoted, bare) => {
      const [name, column = name] = (quoted ?? bare).split(/=(.*)/);
      return `“${column}” in the field of ${name}`;
    })
    .replace(/--([a-z][a-z-]*)( [A-Z]+\b)?/g, (flag, name) => {
      const label = OPTIONS[name.replaceAll("-", "_")]?.[0];
      return label ? `“${label}”` : (OTHER_FLAGS[name] ?? flag);
    });

function control(usual, value = "") {
  if (!Array.isArray(usual)) return h("input", { placeholder: usual, autocapitalize: "none", value });
  const choices = usual.map((choice) => h("option", { selected: choice === value }, choice));
  return h("select", h("option", { value: "" }, "automatic"), choices);
}

/** The fields, but for those named in `without`, filled from `saved`. */
export function optionFields(saved = {}, without = []) {
  const names = Object.keys(OPTIONS).filter((name) => !without.includes(name));
  const controls = Object.fromEntries(names.map((name) => [name, control(OPTIONS[name][1], saved[name])]));
  const fields = names.map((name) => field(OPTIONS[name][0], controls[name]));
  const open = names.some((name) => saved[name]);
  const element = h("details", { open }, h("summary", "More options"), h(".fields", fields));
  const values = () =>
    Object.fromEntries(names.map((name) => [name, controls[name].value.trim()]).filter(([, value]) => value));

  /** Rewords a refusal, and shows the fields if it names one. */
  function explain(refusal) {
    refusal.message = withoutFlags(refusal.message);
    element.open ||= names.some((name) => refusal.message.includes(`“${OPTIONS[name][0]}”`));
    return refusal;
  }

  return { element, controls, values, explain };
}
