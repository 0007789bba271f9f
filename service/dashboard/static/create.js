// The dialog that makes a session from a preset or a spec.

import { sessionLink } from "./address.js";
import { get, request, sessionPath } from "./api.js";
import { openDialog } from "./dialog.js";
import { field, h } from "./dom.js";

const STARTER = `# Name your signals. Without a [model], thetahat finds one by itself.
inputs = ["force"]
outputs = ["speed"]

# Seconds between samples. Leave it out if the samples have timestamps.
dt = 0.1
`;

/** Selects the line that a syntax error names, or else the first line with the key at fault. */
function pointAt(editor, message) {
  const lines = editor.value.split("\n");
  const key = message.match(/^(?:\S*\.)?(\w+): /)?.[1];
  const index = (message.match(/\bline (\d+)/)?.[1] ?? 0) - 1;
  const at = index >= 0 ? index : key ? lines.findIndex((line) => new RegExp(`\\b${key}"?\\s*[=:]`).test(line)) : -1;
  editor.ariaInvalid = "true";
  editor.focus();
  if (at < 0 || at >= lines.length) return;
  const start = lines.slice(0, at).reduce((sum, line) => sum + line.length + 1, 0);
  editor.setSelectionRange(start, start + lines[at].length);
}

export function openCreate() {
  const id = h("input", {
    required: true,
    maxlength: 128,
    pattern: "[A-Za-z0-9][A-Za-z0-9_.:\\-]*",
    title: "Letters, digits and _ . : -, starting with a letter or digit",
    placeholder: "car-7",
    autocapitalize: "none",
  });
  const editor = h("textarea", { rows: 16, required: true, spellcheck: "false", wrap: "off" }, STARTER);
  const preset = h("select", h("option", { value: "" }, "No preset"));
  const complain = (refusal) => (error.textContent = refusal.message);

  async function loadPreset() {
    const name = preset.value;
    const text = name ? await (await request(`v1/presets/${encodeURIComponent(name)}`)).text() : STARTER;
    if (preset.value === name) editor.value = text;
  }

  async function submit() {
    const type = editor.value.trimStart().startsWith("{") ? "application/json" : "application/toml";
    try {
      await request(sessionPath(id.value), { method: "PUT", body: editor.value, type });
    } catch (refusal) {
      if (refusal.code === "bad_spec") pointAt(editor, refusal.message);
      throw refusal;
    }
    location.hash = sessionLink(id.value);
  }

  const content = [
    h(".fields", field("Session id", id), field("Preset", preset)),
    field("Spec, as TOML or JSON", editor),
  ];
  const { error } = openDialog({ title: "New session", content, action: "Create", submit, wide: true });
  editor.addEventListener("input", () => (editor.ariaInvalid = null));
  preset.addEventListener("change", () => loadPreset().catch(complain));
  get("v1/presets").then(({ presets }) => preset.append(...presets.map((name) => h("option", name))), complain);
}
