// The tenant's batches, below the form that starts one.

import { request } from "../common/api.js";
import { el, heading, keyedList, redrawing } from "../common/dom.js";
import { queryOf } from "../common/fields.js";
import { isActive } from "../common/job-facts.js";
import { Trouble, emptyState, loading, setTitle } from "../common/notices.js";
import { pager } from "../common/pager.js";
import { progressRow } from "../common/progress-row.js";
import { requiring, scopeNotice } from "../common/scope.js";
import { batchBadge, batchSummary } from "./facts.js";
import { batchForm } from "./form.js";

const PAGE_SIZE = 25;
const BUSY_POLL_SECONDS = 2;
const IDLE_POLL_SECONDS = 15;

function batchRow(first) {
  const href = `#/batches/${first.id}`;
  return progressRow(first, { name: first.source, href, summary: batchSummary, badge: batchBadge });
}

function noBatches() {
  return emptyState("folder", "No batches yet", "Those started through the API appear here too.");
}

function batchList(signal) {
  const trouble = new Trouble();
  const list = el("ul", { "aria-label": "Batches" });
  const showBatches = keyedList(list, batchRow);
  const placeholder = el("div", {}, loading("Loading your batches…"));
  const showPlaceholder = redrawing(placeholder, (isEmpty) => isEmpty && noBatches());
  const title = el("h2", { tabindex: -1 }, "Recent");

  function load(cursor) {
    return request(`v1/batches?${queryOf({ cursor, limit: PAGE_SIZE })}`, { signal });
  }

  function show({ batches }) {
    showBatches(batches);
    showPlaceholder(!batches.length);
    return batches.some(isActive) ? BUSY_POLL_SECONDS : IDLE_POLL_SECONDS;
  }

  const polling = { signal, trouble, title: "The list may be out of date" };
  const pages = pager({ load, show, heading: title, ...polling });
  const parts = [el("header", { class: "card-header" }, title), list, placeholder, pages.element];
  return [trouble.element, el("section", { class: "card" }, parts)];
}

export function batchesPage(signal) {
  setTitle("Batches");
  const purpose =
    "A batch transcribes a folder of a bucket into another. Run again, it does only what is new.";
  return el(
    "div",
    { class: "stack loose" },
    el("header", { class: "stack tight" }, heading("Batches"), el("p", { class: "muted" }, purpose)),
    requiring("submit", batchForm(signal)),
    scopeNotice("submit", "start batches"),
    batchList(signal),
  );
}
