// From a log file to a session that has learned it, with no spec to write.

import { sessionLink } from "../address.js";
import { idField } from "../create.js";
import { openDialog } from "../dialog.js";
import { field, fill, h } from "../dom.js";
import { counted, duration } from "../format.js";
import { MODELS } from "../models.js";
import { optionFields } from "./options.js";
import { presetForm } from "./preset.js";
import { feedFile, sendFile } from "./sending.js";
import { signalList } from "./signals.js";

const idFrom = (name) =>
  name
    .replace(/\..*/, "")
    .replace(/[^\w:-]+/g, "-")
    .replace(/^[^a-z\d]+|-+$/gi, "")
    .slice(0, 128) || "log";

function summaryOf({ rows, seconds, signals }) {
  const span = seconds == null ? ". No time column was found" : ` over ${duration(seconds)}`;
  return `${counted(signals.length, "signal")} in ${counted(rows, "row")}${span}.`;
}

/** The user marks the file's own signals as inputs and outputs. */
function ownForm() {
  const roles = new Map();
  const option = (value, label, name) => h("option", { value, selected: roles.get(name) === value }, label);

  function control({ name }) {
    const onchange = ({ target }) => roles.set(name, target.value);
    const choices = [option("", "Unused"), option("input", "Input", name), option("output", "Output", name)];
    return h("select", { "aria-label": `Use of ${name}`, onchange }, choices);
  }

  function choices(signals, model) {
    const having = (role) => signals.map(({ name }) => name).filter((name) => roles.get(name) === role);
    if (!having("output").length) throw new Error("Mark the signal that is to be predicted as an output.");
    return { columns: [], more: { model, input: having("input"), output: having("output") } };
  }

  return {
    element: h("p.muted", "Mark what drives the system as inputs, and what responds as outputs."),
    control,
    choices,
  };
}

export function openStart(files) {
  const id = idField(idFrom(files.log.name));
  const presets = h("optgroup", { label: "Presets, with physical parameters" });
  const models = Object.entries(MODELS).map(([value, label]) => h("option", { value }, label));
  const model = h("select", h("optgroup", { label: "Any system" }, models), presets);
  const [summary, place] = [h("p.muted", "Reading the file…"), h(".stack.close")];
  const [options, found, own] = [optionFields(), signalList(), ownForm()];
  const forms = new Map();
  let [signals, known, form, reading] = [[], [], own, new AbortController()];

  function show() {
    const preset = known.find(({ name }) => name === model.value);
    if (preset && !forms.has(preset.name)) forms.set(preset.name, presetForm(preset, signals));
    form = forms.get(model.value) ?? own;
    place.replaceChildren(signals.length ? form.element : "");
    found.show(signals, form.control);
  }

  async function read(signal) {
    reading.abort();
    const { signal: latest } = (reading = new AbortController());
    const { learn_when, dt, ...howToRead } = options.values();
    try {
      const survey = await sendFile("v1/logs", files, howToRead, AbortSignal.any([signal, latest]));
      [signals, known] = [survey.signals, survey.presets];
      fill(
        presets,
        known.map(({ name }) => h("option", name)),
      );
      fill(summary, summaryOf(survey));
      options.element.open ||= survey.seconds == null;
    } catch (refusal) {
      if (latest.aborted) return;
      signals = [];
      fill(summary);
      throw options.explain(refusal);
    } finally {
      show();
    }
  }

  async function submit(signal) {
    if (!signals.length) await read(signal);
    const { columns, more, table } = form.choices(signals, model.value);
    try {
      await feedFile(id.value, { ...files, table }, { columns, options: options.values() }, more, signal);
    } catch (refusal) {
      throw options.explain(refusal);
    }
    location.hash = sessionLink(id.value);
  }

  const fields = h(".fields.broad", field("Session id", id), field("Model", model));
  const content = [summary, fields, place, found.element, options.element];
  const { busy } = openDialog({ title: `Start from ${files.log.name}`, content, action: "Learn", submit, wide: true });
  model.addEventListener("change", show);
  for (const [name, control] of Object.entries(options.controls)) {
    if (!["learn_when", "dt"].includes(name)) control.addEventListener("change", () => busy(read));
  }
  busy(read);
}
