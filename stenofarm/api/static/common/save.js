// Hands a file to the browser's downloads.

import { el } from "./dom.js";
import { announce } from "./notices.js";

// Some browsers read the file only once the user has said where it goes.
const KEEP_FILE_SECONDS = 600;

export function saveUrl(url, name) {
  el("a", { href: url, download: name }).click();
  announce(`Downloading ${name}.`);
}

export function saveBlob(blob, name) {
  const url = URL.createObjectURL(blob);
  saveUrl(url, name);
  setTimeout(() => URL.revokeObjectURL(url), KEEP_FILE_SECONDS * 1000);
}
