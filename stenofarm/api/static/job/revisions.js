// The panel that lists a transcript's revisions, and goes back to one.

import { el, fill, whileBusy } from "../common/dom.js";
import { clock, count, dateTime } from "../common/format.js";
import { announce, Trouble } from "../common/notices.js";
import { requiring } from "../common/scope.js";
import { panel } from "./panel.js";

const QUOTED_CHARACTERS = 80;
const MACHINE = { revision: 0 };

const bare = (text) => text?.replace(/\p{P}/gu, "").toLowerCase();

function quoted(text) {
  const letters = [...text];
  const rest = letters.length > QUOTED_CHARACTERS && "…";
  return el("q", {}, el("bdi", {}, letters.slice(0, QUOTED_CHARACTERS).join(""), rest));
}

function describeEdits([{ start, text, speaker }, ...others]) {
  const place = others.length ? `in ${count(others.length + 1, "place")}` : `at ${clock(start)}`;
  if (text)
    return [
      "Wrote ",
      quoted(text),
      others.some((other) => bare(other.text) !== bare(text)) && " and more",
      ` ${place}`,
    ];
  return text === null ? [`Gave words ${place} to `, quoted(speaker)] : `Deleted words ${place}`;
}

function describe({ revision, restore, edits, replacements, replaced, speakers }) {
  if (!revision) return ["The machine’s transcript"];
  if (restore !== null) return [`Went back to revision ${restore}`];
  const renames = Object.entries(speakers).map(([old, now]) => [
    ["Renamed ", quoted(old)],
    [" to ", quoted(now)],
  ]);
  if (edits.length) return [describeEdits(edits), ...renames];
  if (!replacements?.length) return renames;
  const rules = count(replacements.length, "spelling rule");
  return [`Applied ${rules} in ${count(replaced, "place")}`, ...renames];
}

export function revisionsPanel(corrections) {
  const trouble = new Trouble();
  const list = el("ol", { class: "revisions", "aria-label": "Revisions", tabindex: -1 });

  function action(label, attributes, failure, work) {
    async function attempt() {
      trouble.clear();
      await work().catch((error) => trouble.show(failure, error.message));
      if (!button.checkVisibility()) list.focus({ preventScroll: true });
    }
    const onclick = () => whileBusy(button, attempt);
    const button = el("button", { class: "link", onclick, ...attributes }, label);
    return button;
  }

  function entry(each, index) {
    const { revision, created_at: createdAt } = each;
    async function restore() {
      await corrections.restore(revision);
      announce(`The transcript is as it was at revision ${revision}.`);
    }
    const name = { "aria-label": `Restore revision ${revision}` };
    const control = index
      ? requiring("submit", action("Restore", name, "Could not restore it", restore))
      : el("span", { class: "muted" }, "Current");
    const text = describe(each).map((line) => el("p", {}, line));
    const when = createdAt && el("p", { class: "muted" }, dateTime(createdAt));
    return el(
      "li",
      {},
      el("span", { class: "muted" }, `${revision}`),
      el("div", {}, text, when),
      control,
    );
  }

  function draw() {
    const { revisions } = corrections;
    element.hidden = !revisions.length;
    earlier.hidden = !(revisions[0]?.revision > 1);
    fill(list, [...revisions.toReversed(), MACHINE].map(entry));
  }

  const listEarlier = () => corrections.listEarlier();
  const earlier = action("Show earlier revisions", {}, "Could not list them", listEarlier);
  const element = panel("Revisions", trouble.element, list, earlier);
  corrections.addEventListener("revisions", draw);
  draw();
  return element;
}
