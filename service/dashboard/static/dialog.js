// A modal form. What the server refuses is shown in it, and what was typed stays.

import { button, h } from "./dom.js";

export const dialogIsOpen = () => Boolean(document.querySelector("dialog[open]"));

/**
 * `submit(signal)` throws to show an error, and the signal aborts when the dialog is closed. Without `submit` the
 * dialog only informs. `busy(work)` runs other work in the same way, such as fetching what the dialog is to show.
 */
export function openDialog({ title, content, action, submit, danger = false, wide = false }) {
  const life = new AbortController();
  const error = h("p.error", { role: "alert" });
  const go = h(danger ? "button.danger" : "button.primary", action);
  const cancel = submit && button("Cancel", () => dialog.close(), { autofocus: danger });
  const form = h("form", h("h2", title), content, error, h("footer", cancel, go));
  const dialog = h(wide ? "dialog.wide" : "dialog", { "aria-label": title }, form);
  let underWay = 0;

  async function busy(work) {
    error.replaceChildren();
    underWay += 1;
    form.ariaBusy = "true";
    try {
      await work(life.signal);
    } catch ({ message }) {
      error.textContent = message;
      // A message of several lines may point at a place in the line above.
      error.classList.toggle("code", message.includes("\n"));
      error.scrollIntoView({ block: "nearest" });
    }
    if (--underWay === 0) form.ariaBusy = null;
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (underWay) return;
    busy(async (signal) => {
      await submit?.(signal);
      dialog.close();
    });
  });
  dialog.addEventListener("close", () => {
    life.abort();
    dialog.remove();
    if (document.activeElement === document.body) document.querySelector("main").focus({ preventScroll: true });
  });
  document.body.append(dialog);
  dialog.showModal();
  return { busy, close: () => dialog.close(), signal: life.signal };
}

/** Radio buttons from rows of [number, label, hint]. The first is chosen. */
export function choiceList(name, rows, onchange = () => {}) {
  const option = ([value, label, hint], index) =>
    h(
      "label.choice",
      h("input", { type: "radio", name, value, checked: index === 0 }),
      h("span", label, h("small", hint)),
    );
  const element = h(".choices", { role: "radiogroup", "aria-label": name, onchange }, rows.map(option));

  function choose(value) {
    const input = element.querySelector(`[value="${value}"]`);
    input.checked = true;
    input.parentElement.scrollIntoView({ block: "nearest" });
    onchange();
  }

  return { element, choose, chosen: () => Number(element.querySelector(":checked").value) };
}
