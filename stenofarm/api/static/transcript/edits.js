// Turns what was done to words on the page into the `edits` of a revision.

import { UNSPACED, middleOf } from "./model.js";

const MILLISECOND = 0.001;
const LETTER = /[\p{L}\p{N}]/gu;
const OPENING_MARK = /[\p{Ps}\p{Pi}]/u;

/** Splits words, which are in order, into those of each sentence. */
export function bySentence(words) {
  const runs = [];
  for (const word of words) {
    if (runs.at(-1)?.[0].row !== word.row) runs.push([]);
    runs.at(-1).push(word);
  }
  return runs;
}

/** The farm finds words by their middles. The narrowest span leaves their neighbours alone. */
function spanOf(words) {
  const { start, end, channel, isTimed } = words[0].row;
  // The farm has times of its own for the words that were typed into such a sentence.
  if (!isTimed) return { start, end, channel };
  const middles = words.map(middleOf);
  return {
    start: Math.floor(Math.min(...middles)) / 1000,
    end: Math.ceil(Math.max(...middles)) / 1000,
    channel,
  };
}

/** Replaces words of one sentence. Words that share their time are typed again beside them. */
function textEdit(transcript, words, text) {
  const span = spanOf(words);
  const reached = transcript.wordsWithin(span);
  const spelt = (word) => transcript.textOf([word]);
  const before = reached.filter((word) => word.index < words[0].index);
  const after = reached.filter((word) => word.index > words.at(-1).index);
  const parts = [
    ...before.map((word) => spelt(word) + transcript.text.charAt(word.to).replace(/\S/, "")),
    text,
    ...after.map((word) => transcript.text.charAt(word.from - 1).replace(/\S/, "") + spelt(word)),
  ];
  return { ...span, text: parts.join("") };
}

/** As `textEdit`, but for one word alone if all the others were left as they were. */
export function narrowestEdit(transcript, words, text) {
  const [from, to] = [words[0].from, words.at(-1).to];
  for (const word of words) {
    const head = transcript.text.slice(from, word.from);
    const tail = transcript.text.slice(word.to, to);
    const typed = text.slice(head.length, text.length - tail.length);
    if (head + typed + tail === text && isOneWord(typed))
      return textEdit(transcript, [word], typed);
  }
  return textEdit(transcript, words, text);
}

/** Puts words into a span that has none. */
export function insertion(transcript, span, text) {
  // A word that takes no time may lie at its very end, and is not to be replaced.
  const margin = transcript.wordsWithin(span).length && MILLISECOND;
  return { ...span, start: span.start + margin, end: span.end - margin, text };
}

export function speakerEdits(words, speaker) {
  return bySentence(words).map((run) => ({ ...spanOf(run), speaker }));
}

export function deletions(transcript, words) {
  return bySentence(words).map((run) => textEdit(transcript, run, ""));
}

/** Gives the edits that put `text` in place of each match. None may run over a sentence's end. */
export function replacements(transcript, matches, text) {
  const groups = [];
  for (const match of matches) {
    const [first, last] = [transcript.wordAt(match.from), transcript.wordAt(match.to - 1)];
    if (!(groups.at(-1)?.last.index >= first.index)) groups.push({ first, matches: [] });
    groups.at(-1).last = last;
    groups.at(-1).matches.push(match);
  }
  return groups.map(({ first, last, matches: own }) => {
    let [typed, reached] = ["", first.from];
    for (const { from, to } of own) {
      const isOpening = from === first.row.from && /\p{Lu}/u.test(transcript.text[from]);
      typed += transcript.text.slice(reached, from) + (isOpening ? capitalised(text) : text);
      reached = to;
    }
    typed += transcript.text.slice(reached, last.to);
    const isLeftBare = !text && !typed.match(LETTER);
    const words = transcript.words.slice(first.index, last.index + 1);
    return textEdit(transcript, words, isLeftBare ? "" : typed);
  });
}

/**
 * Gives the farm's `result` as it is after a revision that only put single words in place of single
 * words, which keep their times. Null for any other, as the farm alone times new words.
 */
export function respelt(result, transcript, { revision, edits, speakers }) {
  if (!edits.length || Object.keys(speakers).length) return null;
  const changes = [];
  for (const edit of edits) {
    const words = transcript.wordsWithin(edit);
    if (edit.speaker || words.length !== 1 || !isOneWord(edit.text)) return null;
    if (!words[0].row.isTimed) return null;
    if (edit.text !== transcript.textOf(words)) changes.push([words[0], edit.text]);
  }
  const segments = [...result.segments];
  // From the end, so that the offsets of those before stay true.
  for (const [word, text] of changes.sort(([one], [other]) => other.index - one.index)) {
    const { row, start, end } = word;
    const segment = segments[row.segmentIndex];
    const edited = { word: text, start, end, confidence: 1, edited: true };
    segments[row.segmentIndex] = {
      ...segment,
      text:
        segment.text.slice(0, word.from - row.from) + text + segment.text.slice(word.to - row.from),
      words: segment.words.with(word.index - row.words[0].index, edited),
    };
  }
  return { ...result, revision, segments };
}

/** In scripts without spaces, the farm takes each letter for a word. */
function isOneWord(text) {
  const letters = text.match(LETTER)?.length;
  if (!letters || /\s/.test(text)) return false;
  return !UNSPACED.test(text) || (letters === 1 && !OPENING_MARK.test(text));
}

/** Leaves a spelling such as "iPhone" alone. */
function capitalised(text) {
  return text === text.toLowerCase() ? text.replace(/^./u, (first) => first.toUpperCase()) : text;
}
