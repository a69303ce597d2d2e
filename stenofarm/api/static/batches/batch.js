// One batch: its progress, its recordings, and what can be done with it.

import { request } from "../common/api.js";
import { confirmed } from "../common/confirm.js";
import { el, fill, heading, redrawing, whileBusy } from "../common/dom.js";
import { count, dateTime, dotted, duration, percent } from "../common/format.js";
import { icon } from "../common/icons.js";
import { isActive } from "../common/job-facts.js";
import { Trouble, announce, emptyState, loading, notice, setTitle } from "../common/notices.js";
import { poll } from "../common/polling.js";
import { requiring } from "../common/scope.js";
import { panel } from "../job/panel.js";
import { FORMATS, batchBadge } from "./facts.js";
import { itemList } from "./items.js";

const POLL_SECONDS = 2;

function missingBatch() {
  setTitle("No such batch");
  const home = el("a", { class: "button", href: "#/batches" }, "See your batches");
  const causes = "It may have been deleted, or belong to another tenant.";
  return emptyState("search", "There is no such batch", causes, home);
}

function summary(batch) {
  const text = dotted(count(batch.counts.total, "recording"), batch.model);
  return [batchBadge(batch), el("span", { class: "muted" }, text)];
}

/** What a retry of a completed batch would take up, in words. */
function leftOver({ counts, warning_counts }) {
  const lacking = warning_counts.diarization_failed;
  return dotted(
    counts.failed && `${count(counts.failed, "recording")} failed`,
    counts.cancelled && `${count(counts.cancelled, "recording")} cancelled`,
    lacking && `${count(lacking, "recording")} without speakers`,
  );
}

function staleOutputs({ ended_at, warning_counts: { stale_outputs: stale } }) {
  if (!(ended_at && stale)) return null;
  const advice = "They were not replaced, so they may be out of date or unmasked.";
  return notice("warning", `Older outputs remain for ${count(stale, "recording")}`, advice);
}

function standing(batch) {
  const { status, error, message, progress } = batch;
  if (status === "failed") return notice("error", "The batch failed", error?.message);
  if (status === "cancelled") {
    return notice("info", "The batch was cancelled", "Retry takes it up where it stopped.");
  }
  if (status === "completed") {
    const left = leftOver(batch);
    return left && notice("warning", left, "They are listed below. Retry takes up only those.");
  }
  return el(
    "div",
    { class: "card padded standing" },
    el("p", {}, message ?? (status === "queued" ? "Waiting for its turn." : "Transcribing…")),
    el("strong", {}, percent(progress)),
    el("progress", { value: progress, "aria-label": "Progress" }),
  );
}

function facts(batch) {
  const { started_at: start, ended_at: end } = batch;
  const known = {
    Submitted: dateTime(batch.created_at),
    Took: start && end && duration((Date.parse(end) - Date.parse(start)) / 1000),
    Output: batch.output,
    Formats: batch.formats.map((name) => FORMATS[name] ?? name).join(", "),
    Manifest: batch.manifest,
    Webhook: batch.webhook_url,
    Metadata: batch.metadata && JSON.stringify(batch.metadata),
    ID: batch.id,
  };
  const given = Object.entries(known).filter(([, value]) => value);
  return given.map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]);
}

function batchActions(first, refresh, signal) {
  const path = `v1/batches/${first.id}`;
  const trouble = new Trouble();

  function action(scope, iconName, label, work) {
    async function attempt() {
      trouble.clear();
      const failure = `Could not ${label.toLowerCase()} the batch`;
      await work().catch((error) => trouble.show(failure, error.message));
      refresh();
    }
    const onclick = () => whileBusy(button, attempt);
    const button = el("button", { class: "button", onclick }, icon(iconName), label);
    return requiring(scope, button);
  }

  async function erase() {
    const text = "Its list of recordings is erased. Its jobs and the files it wrote are kept.";
    if (!(await confirmed({ title: "Delete this batch?", text, action: "Delete", signal }))) return;
    await request(path, { method: "DELETE" });
    announce("The batch is deleted.");
    if (signal.aborted) return;
    location.replace("#/batches");
    // The page is left a moment later, and must not ask for the batch meanwhile.
    await new Promise((resolve) => signal.addEventListener("abort", resolve));
  }

  const posting = (verb) => () => request(`${path}/${verb}`, { method: "POST" });
  const cancel = action("submit", "stop", "Cancel", posting("cancel"));
  const retry = action("submit", "retry", "Retry", posting("retry"));
  const remove = action("all", "trash", "Delete", erase);
  const buttons = [cancel, retry, remove];

  function update(batch) {
    const focused = buttons.find((button) => button === document.activeElement);
    cancel.hidden = !isActive(batch);
    retry.hidden = isActive(batch) || (batch.status === "completed" && !leftOver(batch));
    remove.hidden = isActive(batch);
    if (focused?.hidden) buttons.find(({ hidden }) => !hidden).focus();
  }

  return { element: el("div", { class: "actions" }, buttons), trouble, update };
}

function batchBody(first, refresh, signal) {
  const summarySlot = el("p", { class: "job-summary" });
  const standingSlot = el("div", { class: "slot" });
  const staleSlot = el("div", { class: "slot" });
  const factList = el("dl", { class: "facts" });
  const actions = batchActions(first, refresh, signal);
  const items = itemList(first.id, signal);
  const updates = [
    redrawing(summarySlot, summary),
    redrawing(standingSlot, standing),
    redrawing(staleSlot, staleOutputs),
    redrawing(factList, facts),
    actions.update,
    items.update,
  ];
  const aside = el("aside", { class: "stack" }, panel("Details", factList));
  const columns = el("div", { class: "job-columns" }, aside, items.element);
  return {
    updates,
    header: [summarySlot, actions.element],
    content: [actions.trouble.element, standingSlot, staleSlot, columns],
  };
}

export function batchPage(signal, batchId) {
  setTitle("Batch");
  const trouble = new Trouble();
  const title = heading("Batch");
  const back = el("a", { class: "back", href: "#/batches" }, icon("back"), "All batches");
  const header = el("header", { class: "job-header" }, back, title);
  const content = el("div", { class: "stack" }, loading("Loading the batch…"));
  const page = el("div", { class: "stack" }, header, trouble.element, content);
  let body = null;

  function show(batch) {
    if (!body) {
      setTitle(batch.source);
      fill(title, el("bdi", {}, batch.source));
      body = batchBody(batch, poller.wake, signal);
      header.append(...body.header);
      fill(content, body.content);
    }
    for (const update of body.updates) update(batch);
  }

  async function refresh() {
    try {
      const batch = await request(`v1/batches/${batchId}`, { signal });
      show(batch);
      return batch.ended_at ? Infinity : POLL_SECONDS;
    } catch (error) {
      if (error.code !== "not_found") throw error;
      fill(page, missingBatch());
      return Infinity;
    }
  }

  const poller = poll(refresh, { signal, trouble, title: "Could not read the batch" });
  return page;
}
