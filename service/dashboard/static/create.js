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

/** The line that a syntax error names, or else where the path of keys in the message leads. */
function faultyLine(lines, message) {
  const named = message.match(/\bline (\d+)/)?.[1];
  if (named) return Math.min(named, lines.length) - 1;
  const path = message.match(/^([\w.]+): /)?.[1].split(".") ?? [];
  const unknown = message.match(/unknown key '(\w+)'/)?.slice(1) ?? [];
  let at = -1;
  for (const key of [...path, ...unknown]) {
    const pattern = new RegExp(`^[^#]*\\b${key}"?\\s*[=:.\\]]`);
    at = Math.max(
      at,
      lines.findIndex((line, index) => index >= at && pattern.test(line)),
    );
  }
  return at;
}

function pointAt(editor, message) {
  const lines = editor.value.split("\n");
  const at = faultyLine(lines, message);
  editor.ariaInvalid = "true";
  editor.focus();
  if (at < 0) return;
  const start = lines.slice(0, at).reduce((sum, line) => sum + line.length + 1, 0);
  editor.setSelectionRange(start, start + lines[at].length);
  editor.scrollTop = (editor.scrollHeight * at) / lines.length - editor.clientHeight / 2;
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
