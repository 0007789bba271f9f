// Makes a session that learns this one's kept samples with another model.

import { sessionLink } from "../address.js";
import { get, sessionPath } from "../api.js";
import { createSession, idField, specEditor } from "../create.js";
import { openDialog } from "../dialog.js";
import { field, fill, h } from "../dom.js";
import { counted } from "../format.js";
import { MODELS } from "../models.js";

export const TRIAL_TAG = "trial_of";

export const specText = (spec) => JSON.stringify(spec, (_, value) => value ?? undefined, 2);

/** A trial is no vehicle of the fleet, and must page no one, so it has neither the tags nor the alerts. */
function trialSpec(id, { model, learner, literal, alerts, tags, ...signals }, kind) {
  return { ...(kind ? { model: { kind } } : { model, learner, literal }), ...signals, tags: { [TRIAL_TAG]: id } };
}

export function openTrial(session) {
  const kinds = Object.keys(MODELS).filter((kind) => kind !== session.model);
  const choices = kinds.map((kind) => h("option", { value: kind }, MODELS[kind]));
  const model = h("select", choices, h("option", { value: "" }, "This model, edited"));
  const [id, editor] = [idField(""), specEditor("")];
  const follow = h("input", { type: "checkbox", checked: !session.from_file });
  const about = h("p.muted");
  const details = h("details", h("summary", "Spec"), field("Spec, as TOML or JSON", editor));
  const texts = new Map();
  let spec;

  function choose() {
    if (!spec) return;
    editor.value = texts.get(model.value) ?? specText(trialSpec(session.id, spec, model.value));
    id.defaultValue = `${session.id.slice(0, 110)}-${model.value || "edited"}`;
    details.open ||= !model.value;
  }

  async function load(signal) {
    const [described, { first, next }] = await Promise.all(
      ["", "/kept"].map((part) => get(sessionPath(session.id, part), signal)),
    );
    fill(about, `A new session learns the ${counted(next - first, "kept sample")}, and is shown beside this one.`);
    ({ spec } = described);
    choose();
  }

  async function submit(signal) {
    const query = new URLSearchParams({ replay_from: session.id, follow: follow.checked });
    await createSession(id.value, editor, signal, `?${query}`).catch((refusal) => {
      details.open ||= refusal.code === "bad_spec";
      throw refusal;
    });
    location.hash = sessionLink(id.value);
  }

  model.addEventListener("change", choose);
  editor.addEventListener("input", () => texts.set(model.value, editor.value));
  editor.required = false; // a field that is folded away cannot show the browser's complaint
  const fields = h(".fields.broad", field("Model", model), field("Session id", id));
  const content = [about, fields, h("label.choice", follow, "Go on with new samples as they come"), details];
  openDialog({ title: `Try another model on ${session.id}`, content, action: "Try", submit, wide: true }).busy(load);
}
