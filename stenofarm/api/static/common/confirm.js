// Asks before something that cannot be undone.

import { el } from "./dom.js";

/** Gives true if the user agrees. Leaving the page, which aborts `signal`, declines. */
export function confirmed({ title, text, action, signal }) {
  const choice = (label, answer, attributes) =>
    el("button", { ...attributes, onclick: () => dialog.close(answer) }, label);
  const dialog = el(
    "dialog",
    { class: "card", "aria-labelledby": "dialog-title", "aria-describedby": "dialog-text" },
    el("h2", { id: "dialog-title" }, title),
    el("p", { id: "dialog-text" }, text),
    el(
      "div",
      { class: "actions" },
      choice("Keep it", "no", { class: "button", autofocus: true }),
      choice(action, "yes", { class: "button primary danger" }),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  signal.addEventListener("abort", () => dialog.close());
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}
