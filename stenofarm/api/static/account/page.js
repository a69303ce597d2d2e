// The key in use, and its tenant's retention and usage.

import { request } from "../common/api.js";
import { el, fill, heading } from "../common/dom.js";
import { dateTime } from "../common/format.js";
import { loading, setTitle, Trouble } from "../common/notices.js";
import { poll } from "../common/polling.js";
import { SCOPES } from "../common/scope.js";
import { retentionCard } from "./retention.js";
import { usageCard } from "./usage.js";

function keyFacts({ id, tenant, label, scope, created_at, expires_at }) {
  const facts = {
    Label: el("bdi", {}, label ?? "None"),
    Tenant: el("bdi", {}, tenant),
    Scope: [el("strong", {}, scope), `: it ${SCOPES[scope]}`],
    Created: dateTime(created_at),
    Expires: expires_at ? dateTime(expires_at) : "Never",
    ID: id,
  };
  const rows = Object.entries(facts).map(([name, fact]) => [el("dt", {}, name), el("dd", {}, fact)]);
  return el("dl", { class: "facts" }, rows);
}

function keyCard(signal) {
  const trouble = new Trouble();
  const content = el("div", {}, loading("Loading the key…"));

  async function load() {
    fill(content, keyFacts(await request("v1/key", { signal })));
    return Infinity;
  }

  poll(load, { signal, trouble, title: "Could not read the key" });
  return el(
    "section",
    { class: "card padded stack", "aria-label": "This key" },
    el("h2", {}, "This key"),
    trouble.element,
    content,
  );
}

export function accountPage(signal) {
  setTitle("Account");
  return el(
    "div",
    { class: "stack loose" },
    el("header", {}, heading("Account")),
    el("div", { class: "account-columns" }, keyCard(signal), retentionCard(signal)),
    usageCard(signal),
  );
}
