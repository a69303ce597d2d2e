// The page that asks for a key.

import { request } from "./common/api.js";
import { el, heading, whileBusy } from "./common/dom.js";
import { Trouble, setTitle } from "./common/notices.js";
import { signIn } from "./common/session.js";

export function signInPage(reason) {
  setTitle("Sign in");
  const trouble = new Trouble();
  if (reason) trouble.show("You were signed out", reason);
  const input = el("input", {
    id: "key",
    type: "password",
    autocomplete: "current-password",
    required: true,
    autofocus: true,
  });
  const button = el("button", { class: "button primary" }, "Sign in");

  async function tryKey() {
    const key = input.value.trim();
    trouble.clear();
    try {
      await request("v1/key", { key });
      signIn(key);
    } catch (error) {
      trouble.show("Could not sign in", error.message);
      input.select();
    }
  }

  function onsubmit(event) {
    event.preventDefault();
    whileBusy(button, tryKey);
  }

  return el(
    "div",
    { class: "sign-in" },
    el("img", { src: "static/icon.svg", alt: "", width: 56, height: 56 }),
    heading("Sign in to stenofarm"),
    el("p", { class: "muted" }, "Recordings in, every word and its time out."),
    el(
      "form",
      { class: "card padded stack", onsubmit },
      trouble.element,
      el("div", { class: "field" }, el("label", { for: "key" }, "API key"), input),
      button,
    ),
    el(
      "p",
      { class: "muted small" },
      el("code", {}, "stenofarm up"),
      " prints a link that signs you in. The farm’s operator makes more keys with ",
      el("code", {}, "stenofarm keys create"),
      ".",
    ),
  );
}
