// The tenant's audit log: filtered, a page at a time, and as CSV.

import { el, fill, heading } from "../common/dom.js";
import {
  csvButton,
  dateInput,
  labelledField,
  localTime,
  queryOf,
  requestPage,
} from "../common/fields.js";
import { emptyState, loading, setTitle, Trouble } from "../common/notices.js";
import { pager } from "../common/pager.js";
import { ACTIONS, actionName, actorName, detailText, eventTime } from "./events.js";

const PAGE_SIZE = 50;

function target({ action, target_id: id }) {
  return action.startsWith("batch.") ? el("a", { class: "link", href: `#/batches/${id}` }, id) : id;
}

function eventRow(event) {
  const { job_id, key_id, key_label, target_id, detail } = event;
  const facts = [
    [actorName(event), key_label && ` (${key_id})`],
    job_id && el("a", { class: "link", href: `#/jobs/${job_id}` }, job_id),
    target_id && target(event),
    detail && el("bdi", {}, detailText(event)),
  ].filter(Boolean);
  const note = facts.map((fact, index) => [index > 0 && " · ", fact]);
  const text = [el("p", { class: "name" }, actionName(event)), el("p", { class: "note" }, note)];
  return el(
    "li",
    { class: "entry audit-event" },
    el("div", { class: "entry-text" }, text),
    eventTime(event),
  );
}

function filterFields(jobId) {
  const idInput = (id, value) => el("input", { id, value, placeholder: "Any", autocomplete: "off" });
  const [job, key] = [idInput("audit-job", jobId), idInput("audit-key")];
  const [from, to] = [dateInput("audit-from"), dateInput("audit-to")];
  const action = el(
    "select",
    { id: "audit-action" },
    new Option("Any", ""),
    Object.entries(ACTIONS).map(([value, label]) => new Option(label, value)),
  );
  const controls = { From: from, To: to, "Job ID": job, "Key ID": key, Action: action };
  return {
    elements: Object.entries(controls).map(([label, control]) => labelledField(label, control)),
    values: () => ({
      action: action.value,
      job_id: job.value.trim(),
      key_id: key.value.trim(),
      from: localTime(from, "00:00"),
      to: localTime(to, "23:59:59.999"),
    }),
  };
}

export function auditPage(signal, jobId) {
  setTitle("Audit log");
  const [trouble, refusal] = [new Trouble(), new Trouble()];
  const filters = filterFields(jobId);
  const title = el("h2", { tabindex: -1 }, "Events");
  const list = el("ul", { "aria-label": "Events" });
  const placeholder = el("div", {}, loading("Loading the audit log…"));

  function load(cursor) {
    const query = queryOf({ ...filters.values(), cursor, limit: PAGE_SIZE });
    return requestPage("audit", query, "events", signal);
  }

  function show({ events, advice }) {
    fill(list, events.map(eventRow));
    const none = emptyState("search", "No events", advice ?? "None match these filters.");
    fill(placeholder, !events.length && none);
    return Infinity;
  }

  const polling = { signal, trouble, title: "Could not read the audit log" };
  const pages = pager({ load, show, heading: title, ...polling });
  // The filters are not kept in the address, so a later page would not be the same one.
  pages.restart();
  const purpose = "Which key did what, and when. It outlives a job, and holds none of its content.";
  return el(
    "div",
    { class: "stack loose" },
    el(
      "header",
      { class: "stack tight" },
      heading("Audit log"),
      el("p", { class: "muted" }, purpose),
    ),
    el("search", { class: "card padded filters", onchange: pages.restart }, filters.elements),
    trouble.element,
    refusal.element,
    el(
      "section",
      { class: "card" },
      el("header", { class: "card-header" }, title, csvButton("audit", filters.values, refusal)),
      list,
      placeholder,
      pages.element,
    ),
  );
}
