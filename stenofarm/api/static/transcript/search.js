// Finds a phrase in a text, whatever its case, its accents and the punctuation between its words.

const MAYBE_ACCENTED = /[\u00c0-\u03ff\u1e00-\u1fff]/g;
const SPECIAL_IN_PATTERN = /[\\^$.*+?()[\]{}|]/g;
const BETWEEN_WORDS = "[\\s\\p{P}]+";

/** Keeps each character's offset. */
function plain(text) {
  return text.replace(MAYBE_ACCENTED, (letter) => letter.normalize("NFD")[0]).replaceAll("’", "'");
}

/** Gives a function from a phrase to its matches in order, each with `from` and `to`. */
export function searcher(text) {
  let searched = null;
  return (phrase) => {
    const words = plain(phrase.normalize()).split(/\s+/).filter(Boolean);
    if (!words.length) return [];
    searched ??= plain(text);
    const source = words.map((word) => word.replace(SPECIAL_IN_PATTERN, "\\$&"));
    const found = searched.matchAll(new RegExp(source.join(BETWEEN_WORDS), "giu"));
    return Array.from(found, (match) => ({ from: match.index, to: match.index + match[0].length }));
  };
}
