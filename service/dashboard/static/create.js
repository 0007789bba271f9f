// The dialog that makes a session from a preset or a spec.

import { sessionLink } from "./address.js";
import { get, request, sessionPath } from "./api.js";
import { openDialog } from "./dialog.js";
import { field, h } from "./dom.js";

const STARTER = `# Name your signals. Without a [model], thetahat finds one by itself.
inputs = ["force"]
outputs = ["speed"]

# Only for samples that carry no timestamps: the seconds between them.
# dt = 0.1
`;

// What was typed outlives the dialog, and the choice of another preset, until a session is made of it.
const blankDraft = () => ({ id: "", preset: "", texts: new Map([["", STARTER]]) });
let draft = blankDraft();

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

export const idField = (value) =>
  h("input", {
    required: true,
    maxlength: 128,
    pattern: "[A-Za-z0-9][A-Za-z0-9_.:\\-]*",
    title: "Letters, digits and _ . : -, starting with a letter or digit",
    placeholder: "car-7",
    autocapitalize: "none",
    value,
  });

export const specEditor = (text) =>
  h(
    "textarea",
    {
      rows: 16,
      required: true,
      spellcheck: "false",
      wrap: "off",
      oninput: ({ target }) => (target.ariaInvalid = null),
    },
    text,
  );

/** Makes a session of the editor's text, and refuses an id that is taken even where the server would not mind. */
export async function createSession(id, editor, signal, query = "") {
  const type = editor.value.trimStart().startsWith("{") ? "application/json" : "application/toml";
  const taken = new Error(`A session “${id}” exists already. Choose another id, or open that session from the fleet.`);
  const options = { method: "PUT", body: editor.value, type, signal };
  const answer = await request(sessionPath(id, query), options).catch((refusal) => {
    if (refusal.code === "bad_spec") pointAt(editor, refusal.message);
    throw refusal.code === "conflict" ? taken : refusal;
  });
  if (answer.status !== 201) throw taken;
}

export function openCreate() {
  const [id, editor] = [idField(draft.id), specEditor(draft.texts.get(draft.preset))];
  const option = (name) => h("option", { value: name, selected: name === draft.preset }, name || "Your own spec");
  const preset = h("select", [...draft.texts.keys()].map(option));

  async function loadPreset(signal) {
    const name = preset.value;
    if (!draft.texts.has(name)) {
      draft.texts.set(name, await (await request(`v1/presets/${encodeURIComponent(name)}`, { signal })).text());
    }
    if (preset.value === name) [draft.preset, editor.value, editor.ariaInvalid] = [name, draft.texts.get(name), null];
  }

  async function submit(signal) {
    await createSession(id.value, editor, signal);
    draft = blankDraft();
    location.hash = sessionLink(id.value);
  }

  const content = [
    h(".fields", field("Session id", id), field("Preset", preset)),
    field("Spec, as TOML or JSON", editor),
    h("small", "What you type is kept, for each preset, if you choose another or close this dialog."),
  ];
  const { busy, signal } = openDialog({ title: "New session", content, action: "Create", submit, wide: true });
  id.addEventListener("input", () => (draft.id = id.value));
  editor.addEventListener("input", () => draft.texts.set(draft.preset, editor.value));
  preset.addEventListener("change", () => busy(loadPreset));
  get("v1/presets", signal).then(
    ({ presets }) => preset.append(...presets.filter((name) => !draft.texts.has(name)).map(option)),
    () => {}, // creating reports a server that is away
  );
}
