// A batch's recordings, by status and a page at a time.

import { pageQuery, replacePageQuery } from "../common/address.js";
import { request } from "../common/api.js";
import { el, keyedList, redrawing } from "../common/dom.js";
import { queryOf } from "../common/fields.js";
import { bytes, count, dotted, number } from "../common/format.js";
import { Trouble, emptyState, loading } from "../common/notices.js";
import { pager } from "../common/pager.js";
import { ITEM_STATUSES, itemBadge } from "./facts.js";

const PAGE_SIZE = 50;
const NAMED_WARNINGS = { stale_outputs: "Older outputs remain", diarization_failed: "No speakers" };

function itemParts({ key, source, size, status, job_id, outputs, error, warnings }) {
  const name = job_id
    ? el("a", { class: "name", href: `#/jobs/${job_id}`, dir: "auto" }, key || source)
    : el("bdi", {}, key || source);
  const written = Object.keys(outputs).length;
  const named = warnings.map((code) => NAMED_WARNINGS[code]).filter(Boolean);
  const others = warnings.length - named.length;
  const summary = dotted(
    bytes(size),
    written && count(written, "output"),
    others && count(others, "warning"),
  );
  const noteClass = status === "failed" ? "note failure" : "note";
  const note = el("p", { class: noteClass }, dotted(error?.message ?? summary, ...named));
  return [el("div", { class: "entry-text" }, name, note), itemBadge(status)];
}

function itemRow() {
  const element = el("li", { class: "entry job batch-item" });
  return { element, update: redrawing(element, itemParts) };
}

function noItems(status) {
  if (status) return emptyState("search", `No ${status} recordings`, "Choose “All” for the others.");
  return emptyState("folder", "No recordings", "Those that are found in the source appear here.");
}

export function itemList(batchId, signal) {
  const asked = pageQuery().get("status");
  let status = Object.hasOwn(ITEM_STATUSES, asked) ? asked : "";
  let counts = {};

  const trouble = new Trouble();
  const title = el("h2", { tabindex: -1 }, "Recordings");
  const list = el("ul", { "aria-label": "Recordings" });
  const showItems = keyedList(list, itemRow);
  const placeholder = el("div", {}, loading("Loading the recordings…"));
  const showPlaceholder = redrawing(placeholder, (cause) => cause !== null && noItems(cause));
  const choices = ["", ...Object.keys(ITEM_STATUSES)].map((name) => {
    const tally = el("strong");
    const attributes = { class: `count count-${name || "all"}`, onclick: () => choose(name) };
    const button = el("button", attributes, ITEM_STATUSES[name]?.label ?? "All", " ", tally);
    return { name, tally, button };
  });

  function drawCounts() {
    for (const { name, tally, button } of choices) {
      const amount = counts[name || "total"] ?? 0;
      tally.textContent = number(amount);
      button.hidden = Boolean(name) && !amount && name !== status;
      button.setAttribute("aria-pressed", String(name === status));
    }
  }

  function choose(name) {
    status = name;
    replacePageQuery(queryOf({ status }));
    drawCounts();
    pages.restart();
  }

  function load(cursor) {
    const query = queryOf({ status, cursor, limit: PAGE_SIZE });
    return request(`v1/batches/${batchId}/items?${query}`, { signal });
  }

  function show({ items }) {
    showItems(items.map((item) => ({ ...item, id: item.source })));
    showPlaceholder(items.length ? null : status);
    return Infinity;
  }

  function update(batch) {
    if (JSON.stringify(batch.counts) !== JSON.stringify(counts)) pages.wake();
    counts = batch.counts;
    drawCounts();
  }

  const polling = { signal, trouble, title: "Could not list the recordings" };
  const pages = pager({ load, show, heading: title, labels: ["Previous", "Next"], ...polling });
  const group = { class: "counts", role: "group", "aria-label": "Show" };
  const filter = el("div", group, choices.map(({ button }) => button));
  const header = el("header", { class: "card-header" }, title, filter);
  const parts = [header, list, placeholder, pages.element];
  const card = el("section", { class: "card batch-items" }, parts);
  return { element: el("div", { class: "stack" }, trouble.element, card), update };
}
