// A long column of rows, of which only the blocks near the viewport are built.

import { el, fill } from "../common/dom.js";
import { firstWhere } from "./bisect.js";

// In characters. A row's margins take about as much room as half a line does.
const BLOCK_WEIGHT = 2500;
const ROW_WEIGHT = 40;
const VIEWPORTS_BUILT_AROUND = 1;
// Building changes heights, which may bring further blocks near.
const MOST_PASSES = 4;

/** Cuts from the start, so that a transcript that grows keeps its earlier blocks. */
function cut(rows) {
  const blocks = [];
  for (const row of rows) {
    if (!(blocks.at(-1)?.weight < BLOCK_WEIGHT)) blocks.push({ rows: [], weight: 0 });
    blocks.at(-1).rows.push(row);
    blocks.at(-1).weight += ROW_WEIGHT + (row.words ? row.to - row.from : 0);
  }
  return blocks;
}

const boxOf = (block) => block.element.getBoundingClientRect();

export class Blocks {
  #parent;
  #drawRow;
  #onBuilt;
  #blocks = [];
  #built = new Set();
  #held = null;

  constructor(parent, { drawRow, onBuilt, signal }) {
    [this.#parent, this.#drawRow, this.#onBuilt] = [parent, drawRow, onBuilt];
    addEventListener("scroll", () => this.settle(), { signal });
    addEventListener("resize", () => this.settle(), { signal });
  }

  show(rows) {
    const old = this.#blocks;
    this.#held = null;
    this.#blocks = cut(rows);
    for (const { element } of old.slice(this.#blocks.length)) element.remove();
    // Elements are kept, with their heights, so that the page does not move.
    this.#blocks.forEach((block, index) => {
      block.element = old[index]?.element ?? this.#parent.appendChild(el("div"));
    });
    this.#built = new Set(this.#blocks.filter((_, index) => this.#built.has(old[index])));
    if (!rows.length) return;
    this.#built.add(this.#blocks[0]);
    this.redraw();
    const pixelsPerWeight = boxOf(this.#blocks[0]).height / this.#blocks[0].weight;
    for (const block of this.#blocks.slice(Math.max(old.length, 1))) {
      block.element.style.height = `${Math.round(block.weight * pixelsPerWeight)}px`;
    }
    this.settle();
  }

  redraw() {
    for (const block of this.#built) if (block !== this.#held) this.#build(block);
    this.#onBuilt();
  }

  /** Builds a row wherever it is. Scroll to it before the next `settle`. */
  require(row) {
    const block = this.#blockOf(row);
    if (this.#built.has(block)) return;
    this.#build(block);
    this.#onBuilt();
  }

  get isHolding() {
    return this.#held !== null;
  }

  /** Builds a row afresh, and then leaves it alone until `release` or `show`, to be typed in. */
  hold(row) {
    this.release();
    this.#held = this.#blockOf(row);
    this.require(row);
  }

  release() {
    if (!this.#held) return;
    this.#build(this.#held);
    this.#held = null;
    this.#onBuilt();
  }

  /** Builds what has come near and empties what has gone far, without moving what is seen. */
  settle() {
    for (let pass = 0; pass < MOST_PASSES; pass++) {
      // The last is always built, so that the page's end is where the scrollbar says.
      const near = [...this.#within(VIEWPORTS_BUILT_AROUND), ...this.#blocks.slice(-1)];
      const missing = near.filter((block) => !this.#built.has(block));
      const far = [...this.#built].filter((each) => !near.includes(each) && each !== this.#held);
      for (const block of far) this.#empty(block);
      if (!missing.length) return;
      const seen = this.#within(0);
      const anchor = seen.find((block) => this.#built.has(block)) ?? seen[0];
      const top = anchor && boxOf(anchor).top;
      for (const block of missing) this.#build(block);
      const shift = anchor ? boxOf(anchor).top - top : 0;
      if (shift) scrollBy(0, shift);
      this.#onBuilt();
    }
  }

  #blockOf(row) {
    return this.#blocks[firstWhere(this.#blocks, ({ rows }) => rows.at(-1).index >= row.index)];
  }

  #within(viewports) {
    const margin = viewports * innerHeight;
    return this.#blocks.slice(
      firstWhere(this.#blocks, (block) => boxOf(block).bottom > -margin),
      firstWhere(this.#blocks, (block) => boxOf(block).top > innerHeight + margin),
    );
  }

  #build(block) {
    fill(block.element, block.rows.map(this.#drawRow));
    block.element.style.height = "";
    this.#built.add(block);
  }

  #empty(block) {
    block.element.style.height = `${boxOf(block).height}px`;
    fill(block.element);
    this.#built.delete(block);
  }
}
