// Hides the controls that the key's scope forbids. The farm would refuse them anyway.

import { el } from "./dom.js";
import { notice } from "./notices.js";

export const SCOPES = {
  read: "reads jobs, transcripts and audio, and changes nothing",
  submit: "also submits, cancels, retries and corrects, but deletes nothing",
  all: "may do everything, including deleting",
};
// Each includes those before it.
const ORDER = Object.keys(SCOPES);

/** Sets the scope that account.css acts on. While it is unknown, nothing is hidden. */
export function setScope(scope) {
  document.body.dataset.scope = scope ?? "all";
}

export function hasScope(needed) {
  return ORDER.indexOf(document.body.dataset.scope) >= ORDER.indexOf(needed);
}

/** Returns `element`, marked to be shown only to a key with at least this scope. */
export function requiring(scope, element) {
  element.dataset.requires = scope;
  return element;
}

/** Returns a notice that only a key without this scope sees, in place of what is hidden. */
export function scopeNotice(scope, forbidden) {
  const advice = `The farm’s operator can make one with the scope “${scope}”.`;
  return el("div", { "data-lacks": scope }, notice("info", `This key cannot ${forbidden}`, advice));
}
