// A modal form. What the server refuses is shown in it, and what was typed stays.

import { button, h } from "./dom.js";

/** `submit` throws to show an error. Without it the dialog only informs. */
export function openDialog({ title, content, action, submit, danger = false, wide = false }) {
  const error = h("p.error", { role: "alert" });
  const go = h(danger ? "button.danger" : "button.primary", action);
  const cancel = submit && button("Cancel", () => dialog.close(), { autofocus: danger });
  const form = h("form", h("h2", title), content, error, h("footer", cancel, go));
  const dialog = h(wide ? "dialog.wide" : "dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    error.replaceChildren();
    form.ariaBusy = "true";
    try {
      await submit?.();
      dialog.close();
    } catch (refusal) {
      error.textContent = refusal.message;
      error.scrollIntoView({ block: "nearest" });
    } finally {
      form.ariaBusy = null;
    }
  });
  document.body.append(dialog);
  dialog.showModal();
  return { dialog, error };
}
