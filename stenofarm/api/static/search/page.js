// Finds a word or a phrase in all of the tenant's transcripts.

import { pageQuery } from "../common/address.js";
import { el, fill, heading } from "../common/dom.js";
import { queryOf, requestPage } from "../common/fields.js";
import { count } from "../common/format.js";
import { icon } from "../common/icons.js";
import { jobName } from "../common/job-facts.js";
import { Trouble, announce, emptyState, loading, notice, setTitle } from "../common/notices.js";
import { pager } from "../common/pager.js";
import { hitGroups } from "./hits.js";

const PAGE_SIZE = 30;

function searchForm(phrase, searchAgain) {
  const input = el("input", {
    type: "search",
    value: phrase,
    dir: "auto",
    placeholder: "A word or a phrase",
    "aria-label": "Search all transcripts",
    autocomplete: "off",
    // A phone's keyboard would cover the hits.
    autofocus: !phrase || !matchMedia("(pointer: coarse)").matches,
  });
  input.setSelectionRange(phrase.length, phrase.length);

  function onsubmit(event) {
    event.preventDefault();
    const q = input.value.trim();
    if (q === phrase) searchAgain?.();
    else location.hash = q ? `#/search?${queryOf({ q })}` : "#/search";
  }

  const button = el("button", { class: "button primary" }, "Search");
  const attributes = { class: "card search-form", role: "search", onsubmit };
  return el("form", attributes, icon("search"), input, button);
}

/** The farm may give an empty page that has a cursor. */
async function findHits(q, from, signal) {
  let page = { next_cursor: from };
  do {
    const query = queryOf({ q, cursor: page.next_cursor, limit: PAGE_SIZE });
    page = await requestPage("search", query, "hits", signal);
  } while (!page.hits.length && page.next_cursor);
  const named = (hit) => ({ ...hit, filename: jobName({ ...hit, id: hit.job_id }) });
  return { ...page, hits: page.hits.map(named) };
}

function noHits(phrase, advice, isFirstPage) {
  if (advice) return emptyState("search", "That cannot be searched for", advice);
  if (!isFirstPage) return emptyState("search", "No more hits", "The others are on earlier pages.");
  const text = ["No transcript has “", el("bdi", {}, phrase), "”. Try fewer words, each in full."];
  return emptyState("search", "No hits", text);
}

function unindexedNotice(jobs) {
  const title = `${count(jobs, "job")} cannot be searched yet`;
  return notice("info", title, "The farm indexes transcripts in the background. Try again later.");
}

function results(phrase, signal) {
  const trouble = new Trouble();
  const unindexed = el("div", { class: "slot" });
  const tally = el("h2", { class: "muted search-tally", tabindex: -1, hidden: true });
  const groups = el("div", { class: "stack" }, loading("Searching…"));

  function show({ hits, next_cursor, unindexed_jobs, advice }, isFirstPage) {
    const jobs = new Set(hits.map((hit) => hit.job_id)).size;
    const where = next_cursor || !isFirstPage ? " on this page" : "";
    tally.textContent = `${count(hits.length, "hit")} in ${count(jobs, "job")}${where}`;
    tally.hidden = !hits.length;
    announce(tally.textContent);
    fill(unindexed, unindexed_jobs > 0 && unindexedNotice(unindexed_jobs));
    const none = el("div", { class: "card" }, noHits(phrase, advice, isFirstPage));
    fill(groups, hits.length ? hitGroups(hits) : none);
    return Infinity;
  }

  const pages = pager({
    load: (cursor) => findHits(phrase, cursor, signal),
    show,
    heading: tally,
    labels: ["Previous", "Next"],
    signal,
    trouble,
    title: "Could not search",
  });
  const elements = [trouble.element, unindexed, tally, groups, pages.element];
  return { elements, restart: pages.restart };
}

export function searchPage(signal) {
  const phrase = pageQuery().get("q")?.trim() ?? "";
  setTitle(phrase ? `${phrase} · Search` : "Search");
  const found = phrase ? results(phrase, signal) : null;
  const advice = "Case, accents and punctuation do not matter. A hit opens the player at its word.";
  return el(
    "div",
    { class: "stack loose search-page" },
    el("header", {}, heading("Search")),
    searchForm(phrase, found?.restart),
    found?.elements ?? emptyState("search", "Find what was said in any transcript", advice),
  );
}
