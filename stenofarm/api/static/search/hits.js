// Search hits, under the names of their jobs.

import { el } from "../common/dom.js";
import { clock, dotted } from "../common/format.js";

/** The farm counts code points, and JavaScript's strings count UTF-16 units. */
function marked(text, [from, to]) {
  const part = (start, end) => [...text].slice(start, end).join("");
  return [part(0, from), el("mark", {}, part(from, to)), part(to)];
}

function party({ speaker, channel }) {
  const name = /^[A-Z]$/.test(speaker) ? `Speaker ${speaker}` : speaker;
  return dotted(name, channel !== null && `Channel ${channel}`);
}

function hitRow(hit) {
  const place = new URLSearchParams({ t: hit.start, end: hit.end });
  if (hit.channel !== null) place.set("channel", hit.channel);
  const who = party(hit);
  const link = el(
    "a",
    { class: "hit", href: `#/jobs/${hit.job_id}?${place}` },
    el("span", { class: "hit-time" }, clock(hit.start)),
    who && el("bdi", { class: "hit-party" }, who),
    el("p", { dir: "auto" }, marked(hit.text, hit.highlight)),
  );
  return el("li", {}, link);
}

export function hitGroups(hits) {
  return [...new Set(hits.map((hit) => hit.job_id))].map((jobId) => {
    const own = hits.filter((hit) => hit.job_id === jobId);
    const { filename } = own[0];
    const link = el("a", { href: `#/jobs/${jobId}` }, el("bdi", {}, filename));
    return el(
      "section",
      { class: "card hit-group", "aria-label": filename },
      el("header", { class: "card-header" }, el("h2", {}, link)),
      el("ol", {}, own.map(hitRow)),
    );
  });
}
