// A transcript arranged for showing: rows of speech and of gaps, over one running text.

import { firstWhere } from "./bisect.js";

/** Matches a character of a script that is written without spaces, as the farm counts them. */
export const UNSPACED =
  /[\u0e00-\u109f\u1780-\u17ff\u3001-\u30ff\u31f0-\u31ff\u3400-\u9fff\uf900-\ufaff\uff01-\uff9f\u{20000}-\u{3ffff}]/u;
const DOUBTFUL_CONFIDENCE = 0.5;
// Shorter ones are the pauses between sentences.
const SHOWN_SILENCE_SECONDS = 3;
const HARMLESS_GAPS = ["no_speech", "outside_range"];
// A player may report a time just short of the one that it was sent to.
const SEEK_SLACK_SECONDS = 0.005;
// So that the light does not flicker between words.
const LINGER_SECONDS = 0.25;
// The job tells of these, and knows when a retry has put them out of date.
const TOLD_BY_THE_JOB = ["partial", "diarization_failed"];

const toMs = (seconds) => Math.round(seconds * 1000);

/** In milliseconds, as the farm reckons it. */
export function middleOf({ start, end }) {
  return (toMs(start) + toMs(end)) / 2;
}

/** Finds each word in the text, whose spacing is right in any script. Null if one is not there. */
function placed(words, text) {
  let to = 0;
  const places = [];
  for (const { word } of words) {
    const from = text.indexOf(word.trim(), to);
    if (from < 0) return null;
    to = from + word.trim().length;
    places.push([from, to]);
  }
  return places;
}

/** As in the text formats: a letter is "Speaker A", and a name is shown as it is. */
function speakerOf({ speaker, speaker_named: isNamed }) {
  return speaker && !isNamed ? `Speaker ${speaker}` : speaker;
}

function partyOf(segment) {
  const names = [speakerOf(segment), segment.channel == null ? null : `Channel ${segment.channel}`];
  return names.filter(Boolean).join(" · ");
}

function gapRows({ gaps, segments, unscripted, unspoken }) {
  const heard = new Map(unscripted?.map(({ start, text }) => [start, text]));
  const isShown = ({ reason, start, end }) =>
    reason !== "no_speech" || (segments.length > 0 && end - start >= SHOWN_SILENCE_SECONDS);
  return [
    ...gaps.filter(isShown).map((gap) => ({
      ...gap,
      isLoss: !HARMLESS_GAPS.includes(gap.reason),
      quote: gap.reason === "unreliable" ? heard.get(gap.start) : undefined,
    })),
    ...(unspoken ?? []).map(({ at, text }) => ({
      reason: "unspoken",
      start: at,
      end: at,
      quote: text,
    })),
  ];
}

/**
 * Words, and rows of speech, have offsets `from` and `to` in `text`. Such a row has `words`, and
 * any other a `reason`. A segment without timed words counts as one long word.
 */
export class Transcript {
  text = "";
  words = [];
  parties = [];
  /** Maps each `speaker` to how it is shown. */
  speakers = new Map();
  // Words overlap between channels, but never within one.
  #channels = new Map();

  constructor(result) {
    this.revision = result.revision ?? 0;
    this.duration = result.duration;
    this.isPartial = result.warnings.some(({ code }) => code === "partial");
    this.warnings = result.warnings.filter(({ code }) => !TOLD_BY_THE_JOB.includes(code));
    const speech = result.segments.map((segment, index) => this.#addSpeech(segment, index));
    this.speech = speech;
    speech.forEach((row, index) => (row.isNewParty = row.party !== speech[index - 1]?.party));
    this.rows = [...gapRows(result), ...speech].sort((one, other) => one.start - other.start);
    this.rows.forEach((row, index) => (row.index = index));
  }

  #addSpeech(segment, segmentIndex) {
    const { start, end, language, speaker, channel = null } = segment;
    const timed = segment.words.length ? segment.words : [{ word: segment.text, start, end }];
    const ownPlaces = placed(timed, segment.text);
    const text = ownPlaces ? segment.text : timed.map(({ word }) => word).join(" ");
    const [from, party] = [this.text.length, partyOf(segment)];
    const to = from + text.length;
    const row = { start, end, language, speaker, channel, party, segmentIndex, from, to };
    row.isTimed = segment.words.length > 0;
    row.words = (ownPlaces ?? placed(timed, text)).map((place, offset) => ({
      index: this.words.length + offset,
      row,
      from: from + place[0],
      to: from + place[1],
      start: timed[offset].start,
      end: timed[offset].end,
      confidence: timed[offset].confidence,
      redacted: timed[offset].redacted,
      isEdited: timed[offset].edited,
      isDoubtful: !timed[offset].redacted && timed[offset].confidence < DOUBTFUL_CONFIDENCE,
    }));
    this.text += `${text}\n`;
    this.words.push(...row.words);
    if (!this.#channels.has(channel)) this.#channels.set(channel, []);
    this.#channels.get(channel).push(...row.words);
    if (party && !this.parties.includes(party)) this.parties.push(party);
    if (segment.speaker) this.speakers.set(segment.speaker, speakerOf(segment));
    return row;
  }

  /** The last word of each channel to have begun, the latest first. */
  begunBy(time) {
    const isAhead = (word) => word.start > time + SEEK_SLACK_SECONDS;
    return [...this.#channels.values()]
      .map((words) => words[firstWhere(words, isAhead) - 1])
      .filter(Boolean)
      .sort((one, other) => other.start - one.start);
  }

  spokenAt(time) {
    return this.begunBy(time).filter((word) => time < word.end + LINGER_SECONDS);
  }

  /** The words of a channel whose middles lie in a span, which are those that an edit acts on. */
  wordsWithin({ start, end, channel }) {
    const words = this.#channels.get(channel) ?? [];
    const from = firstWhere(words, (word) => middleOf(word) >= toMs(start));
    return words.slice(from, firstWhere(words, (word) => middleOf(word) > toMs(end)));
  }

  /** The first word of a channel that has not ended by a span's start, or else the last of all. */
  wordFrom({ start, channel }) {
    const words = this.#channels.get(channel) ?? this.words;
    const isAhead = (word) => word.end > start || word.start >= start;
    return words[firstWhere(words, isAhead)] ?? words.at(-1);
  }

  /** The row in which a span starts, or else the next, or the last. */
  rowAt({ start, channel }) {
    const isThere = (row) => row.end > start && (!row.words || row.channel === channel);
    return this.rows.find(isThere) ?? this.rows.at(-1);
  }

  /** The text from the first of the words to the last. */
  textOf(words) {
    return this.text.slice(words[0].from, words.at(-1).to);
  }

  /** The word at an offset in `text`, or else the next. */
  wordAt(offset) {
    return this.words[firstWhere(this.words, (word) => word.to > offset)] ?? this.words.at(-1);
  }
}
