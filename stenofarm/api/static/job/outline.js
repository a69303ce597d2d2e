// Draws how much is said at each point of a recording, and where words may be missing.

import { svg } from "../common/dom.js";

const BARS = 90;
const HEIGHT = 100;
const SHORTEST_BAR = 2;
const TALLEST_BAR = 84;

/** Gives the bars that a stretch of time touches, each with its share of that time. */
function* barsUnder({ start, end }, length) {
  const [from, to] = [(start / length) * BARS, (end / length) * BARS];
  for (let bar = Math.floor(from); bar < Math.min(to, BARS); bar++) {
    yield [bar, (Math.min(to, bar + 1) - Math.max(from, bar)) / (to - from || 1)];
  }
}

function layer(name, bars) {
  const lines = bars.map(([bar, height]) => `M${bar + 0.5} ${(HEIGHT - height) / 2}v${height}`);
  const frame = { viewBox: `0 0 ${BARS} ${HEIGHT}`, preserveAspectRatio: "none" };
  const path = svg("path", { d: lines.join("") });
  return svg("svg", { ...frame, class: name, "aria-hidden": "true" }, path);
}

export function speechOutline(transcript, length) {
  const letters = new Array(BARS).fill(0);
  const lost = new Set();
  if (transcript && length) {
    for (const word of transcript.words) {
      for (const [bar, share] of barsUnder(word, length)) {
        letters[bar] += share * (word.to - word.from);
      }
    }
    for (const gap of transcript.rows.filter((row) => row.isLoss)) {
      for (const [bar] of barsUnder(gap, length)) lost.add(bar);
    }
  }
  const scale = TALLEST_BAR / (Math.max(...letters) || 1);
  const bars = letters.map((amount, bar) => [bar, Math.max(amount * scale, SHORTEST_BAR)]);
  const lostBars = bars.filter(([bar]) => lost.has(bar));
  return [layer("ahead", bars), layer("played", bars), layer("lost", lostBars)];
}
