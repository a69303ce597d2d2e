// The ways in which a page tells the user something.

import { el, redrawing } from "./dom.js";
import { icon } from "./icons.js";

export function setTitle(text) {
  document.title = `${text} · stenofarm`;
}

/** For screen readers, of a change that others can see. */
export function announce(text) {
  document.getElementById("announcer").textContent = text;
}

/** `tone` is info, warning or error. */
export function notice(tone, title, ...body) {
  const text = el("div", {}, title && el("strong", {}, title), el("p", {}, body));
  return el("div", { class: `notice ${tone}` }, icon(tone), text);
}

export function warningNotices(warnings) {
  return warnings.map(({ message }) => notice("warning", null, message));
}

/** `tone` is good, busy, bad or plain. */
export function badge(tone, iconName, text) {
  return el("span", { class: `badge ${tone}` }, icon(iconName), text);
}

export function emptyState(iconName, title, text, action) {
  return el(
    "div",
    { class: "empty" },
    el("span", { class: "emblem" }, icon(iconName)),
    el("h2", {}, title),
    el("p", {}, text),
    action,
  );
}

export function loading(text) {
  return el("p", { class: "loading" }, text);
}

/** A place for an error that comes and goes. */
export class Trouble {
  element = el("div", { class: "slot", role: "alert" });
  #draw = redrawing(this.element, (words) => words && notice("error", ...words));

  show(title, message) {
    this.#draw([title, message]);
  }

  clear() {
    this.#draw(null);
  }
}
