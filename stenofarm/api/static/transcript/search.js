// Finds a phrase in a text, whatever its case, its accents and the punctuation between its words.

import { UNSPACED } from "./model.js";

const MAYBE_ACCENTED = /[\u00c0-\u03ff\u1e00-\u1fff]/g;
const SPECIAL_IN_PATTERN = /[\\^$.*+?()[\]{}|]/g;
const BETWEEN_WORDS = "[\\s\\p{P}]+";
const BETWEEN_WORDS_OF_A_SENTENCE = "[ \\p{P}]+";
const PART_OF_A_WORD = /[\p{L}\p{N}\p{M}]/u;

/** Keeps each character's offset. */
function plain(text) {
  return text.replace(MAYBE_ACCENTED, (letter) => letter.normalize("NFD")[0]).replaceAll("’", "'");
}

function isInsideWord(text, offset) {
  const sides = [text.charAt(offset - 1), text.charAt(offset)];
  return sides.every((side) => PART_OF_A_WORD.test(side) && !UNSPACED.test(side));
}

/**
 * Gives a function from a phrase to its matches in order, each with `from` and `to`. They may be
 * narrowed to `wholeWords`, and to those `inSentence`.
 */
export function searcher(text) {
  let searched = null;
  return (phrase, { wholeWords, inSentence }) => {
    const words = plain(phrase.normalize()).split(/\s+/).filter(Boolean);
    if (!words.length) return [];
    searched ??= plain(text);
    const source = words.map((word) => word.replace(SPECIAL_IN_PATTERN, "\\$&"));
    const between = inSentence ? BETWEEN_WORDS_OF_A_SENTENCE : BETWEEN_WORDS;
    const found = searched.matchAll(new RegExp(source.join(between), "giu"));
    const matches = Array.from(found, (hit) => ({ from: hit.index, to: hit.index + hit[0].length }));
    const isWhole = ({ from, to }) => !isInsideWord(text, from) && !isInsideWord(text, to);
    return wholeWords ? matches.filter(isWhole) : matches;
  };
}
