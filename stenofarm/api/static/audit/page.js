// The tenant's audit log: filtered, a page at a time, and as CSV.

import { request } from "../common/api.js";
import { el, fill, heading } from "../common/dom.js";
import { csvButton, dateInput, isInvalidInput, labelledField, queryOf } from "../common/fields.js";
import { emptyState, loading, setTitle, Trouble } from "../common/notices.js";
import { poll } from "../common/polling.js";
import { ACTIONS, actionName, actorName, eventTime } from "./events.js";

const PAGE_SIZE = 50;

function eventRow(event) {
  const { job_id, key_id, key_label, target_id, detail } = event;
  const facts = [
    [actorName(event), key_label && ` (${key_id})`],
    job_id && el("a", { class: "link", href: `#/jobs/${job_id}` }, job_id),
    target_id,
    detail && el("bdi", {}, detail),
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

/** Returns a time of the chosen day in the browser's zone, in which the events are shown. */
function localTime(input, time) {
  return input.value && new Date(`${input.value}T${time}`).toISOString();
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
  // Those that led to the page that is shown.
  let cursors = [];
  let nextCursor = null;

  const [trouble, refusal] = [new Trouble(), new Trouble()];
  const filters = filterFields(jobId);
  const title = el("h2", { tabindex: -1 }, "Events");
  const list = el("ul", { "aria-label": "Events" });
  const placeholder = el("div", {}, loading("Loading the audit log…"));
  const turner = (label, onclick) => el("button", { class: "button", onclick }, label);
  const newer = turner("Newer", () => turnTo(cursors.slice(0, -1)));
  const older = turner("Older", () => nextCursor && turnTo([...cursors, nextCursor]));
  const pager = el("div", { class: "pager", hidden: true }, newer, older);

  function turnTo(newCursors) {
    if (pager.contains(document.activeElement)) title.focus();
    [cursors, nextCursor] = [newCursors, null];
    poller.wake();
  }

  function fetchPage(cursor) {
    const query = queryOf({ ...filters.values(), cursor, limit: PAGE_SIZE });
    return request(`v1/audit?${query}`, { signal }).catch((error) => {
      if (!isInvalidInput(error)) throw error;
      return { events: [], next_cursor: null, advice: error.message };
    });
  }

  async function refresh() {
    const asked = cursors;
    const { events, next_cursor, advice } = await fetchPage(asked.at(-1));
    if (asked !== cursors) return 0;
    nextCursor = next_cursor;
    fill(list, events.map(eventRow));
    const none = emptyState("search", "No events", advice ?? "None match these filters.");
    fill(placeholder, !events.length && none);
    newer.disabled = !cursors.length;
    older.disabled = !nextCursor;
    pager.hidden = newer.disabled && older.disabled;
    return Infinity;
  }

  const poller = poll(refresh, { signal, trouble, title: "Could not read the audit log" });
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
    el("search", { class: "card padded filters", onchange: () => turnTo([]) }, filters.elements),
    trouble.element,
    refusal.element,
    el(
      "section",
      { class: "card" },
      el("header", { class: "card-header" }, title, csvButton("audit", filters.values, refusal)),
      list,
      placeholder,
      pager,
    ),
  );
}
