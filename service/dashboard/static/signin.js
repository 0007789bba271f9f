import { keepToken, readAccess } from "./api.js";
import { field, h } from "./dom.js";

export function signInView(reason, onSignedIn) {
  const secret = h("input", { type: "password", required: true, pattern: "[ -~]+", autocomplete: "current-password" });
  const lasting = h("input", { type: "checkbox" });
  const error = h("p.error", { role: "alert" }, reason);

  async function onsubmit(event) {
    event.preventDefault();
    keepToken(secret.value.trim(), lasting.checked);
    try {
      await readAccess();
      onSignedIn();
    } catch (refusal) {
      keepToken(null);
      error.textContent = refusal.message;
    }
  }

  return h(
    "form.panel.notice",
    { onsubmit },
    h("h1", "Sign in"),
    h("p.muted", "This server needs a token. Its operator makes one with ", h("code", "thetahat token create"), "."),
    h("input", { hidden: true, autocomplete: "username", value: "thetahat" }),
    field("Token", secret),
    h("label.choice", lasting, "Stay signed in on this device"),
    error,
    h("button.primary", "Sign in"),
  );
}
