// The tenant's usage by day, over a range of dates.

import { request } from "../common/api.js";
import { el, fill } from "../common/dom.js";
import { csvButton, dateInput, isInvalidInput, labelledField, queryOf } from "../common/fields.js";
import { count, duration, number } from "../common/format.js";
import { loading, notice, Trouble } from "../common/notices.js";
import { poll } from "../common/polling.js";

const DEFAULT_DAYS = 30;
const DAY_MS = 86_400_000;

function usageTable({ audio_seconds, jobs, days }) {
  const total = el("strong", {}, duration(audio_seconds));
  const summary = el("p", {}, total, ` of audio · ${count(jobs, "job")} done`);
  const row = (tag, cells) =>
    el(
      "tr",
      {},
      cells.map((cell) => el(tag, {}, cell)),
    );
  const newestFirst = days.toSorted((one, other) => other.day.localeCompare(one.day));
  const cells = (day) => [day.day, duration(day.audio_seconds), number(day.jobs)];
  const table = el(
    "table",
    { class: "usage-days" },
    el("thead", {}, row("th", ["Day (UTC)", "Audio", "Jobs"])),
    el(
      "tbody",
      {},
      newestFirst.map((day) => row("td", cells(day))),
    ),
  );
  return [summary, days.length > 0 && table];
}

export function usageCard(signal) {
  const [trouble, refusal] = [new Trouble(), new Trouble()];
  const [from, to] = [dateInput("usage-from"), dateInput("usage-to")];
  from.valueAsNumber = Date.now() - (DEFAULT_DAYS - 1) * DAY_MS;
  const range = () => ({ from: from.value, to: to.value });
  const content = el("div", { class: "stack" }, loading("Loading your usage…"));

  async function refresh() {
    try {
      fill(content, usageTable(await request(`v1/usage?${queryOf(range())}`, { signal })));
    } catch (error) {
      if (!isInvalidInput(error)) throw error;
      fill(content, notice("warning", null, error.message));
    }
    return Infinity;
  }

  const poller = poll(refresh, { signal, trouble, title: "Could not read your usage" });
  return el(
    "section",
    { class: "card padded stack", "aria-label": "Usage" },
    el("h2", {}, "Usage"),
    el(
      "div",
      { class: "filters", onchange: poller.wake },
      labelledField("From", from),
      labelledField("To", to),
      csvButton("usage", range, refusal),
    ),
    trouble.element,
    refusal.element,
    content,
  );
}
