"""The two sides of an alignment, a script and the recognised words, in a form that compares."""

import io
import re
import unicodedata
from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from operator import attrgetter

from anyascii import anyascii

from stenofarm.text.unicode import (
    DIALOGUE_DASH,
    has_clause_mark,
    has_sentence_mark,
    normalise_word,
    spaced_after,
    starts_word,
)
from stenofarm.timebase import Span, SpanUnion, iter_complement
from stenofarm.transcript.chunks import AnyResult, StoredResult, TimelineWord
from stenofarm.transcript.grammar import FullStopBinding, full_stop_binding
from stenofarm.transcript.script_alignment.paragraphs import LABEL, TIMESTAMP, find_paragraphs

# Ends the spelling of a number with a sign that is said as a word.
SIGN = "%"
_SIGNS = re.compile("[%％$€£¥₹°]")
# Books set these between words without a space.
_DASHES = ("—", "--")
_MOST_CLOSERS = 4
# No word is longer, and comparing a page without spaces would be slow.
_LONGEST_SPELLING = 64

# What lies between two words. An aside is a timestamp, a speaker's label or text in brackets.
NOTHING, CLAUSE, SENTENCE, ASIDE = range(4)

_BRACKETED = re.compile(r"\[[^\[\]]*\]|\([^()]*\)|（[^（）]*）|【[^【】]*】")
# Spaces and punctuation beside brackets, in the same word.
_MOST_MARKS = 8
# In words, which in Chinese are characters.
_LONGEST_LABEL = 5

# Words that are closer than this leave no room for others between them.
_TOUCHING = 1600


class Lexicon:
    """Gives words ids by their transliteration into plain Latin letters.

    That makes one word of its forms with and without accents, in either kana, and in simplified and
    traditional characters. Chinese characters that sound alike are one word too.
    """

    def __init__(self) -> None:
        self.spellings: list[str] = []
        self._by_text: dict[str, int] = {}
        self._by_spelling: dict[str, int] = {}

    def word_id(self, text: str) -> int:
        if (word_id := self._by_text.get(text)) is None:
            # Normalising is quadratic in a run of combining marks.
            letters = normalise_word(unicodedata.normalize("NFKC", text[: 4 * _LONGEST_SPELLING]))
            spelling = (normalise_word(anyascii(letters)) or letters or "?")[:_LONGEST_SPELLING]
            if not spelling.isalpha() and _SIGNS.search(text):
                spelling += SIGN
            word_id = self._by_spelling.setdefault(spelling, len(self.spellings))
            if word_id == len(self.spellings):
                self.spellings.append(spelling)
            self._by_text[text] = word_id
        return word_id


class WordSequence:
    """A sequence of words, in 12 bytes each beside their text."""

    def __init__(self, lexicon: Lexicon) -> None:
        self.ids = array("i")
        self._lexicon = lexicon
        self._spellings = lexicon.spellings
        self._offsets = array("q", [0])
        self._text = io.StringIO(newline="")

    def __len__(self) -> int:
        return len(self.ids)

    def spelling(self, index: int) -> str:
        return self._spellings[self.ids[index]]

    def spellings(self, start: int, stop: int) -> list[str]:
        return [self._spellings[word_id] for word_id in self.ids[start:stop]]

    def letters(self, start: int, stop: int) -> int:
        return sum(map(len, self.spellings(start, stop)))

    def text(self, start: int, stop: int) -> str:
        """Return words as they were written, with the space before the first if it has one."""
        self._text.seek(self._offsets[start])
        return self._text.read(self._offsets[stop] - self._offsets[start])

    def _add(self, text: str) -> None:
        self.ids.append(self._lexicon.word_id(text))
        self._offsets.append(self._offsets[-1] + self._text.write(text))


def split_words(line: str) -> list[str]:
    """Split at spaces and dashes, and unspaced scripts by character. The words join to give `line`.

    A mark that stands alone joins the word before it, or the next if it opens something.
    """
    starts: list[int] = []
    place, opening = 0, None
    for index, token in enumerate(line.split(" ")):
        for piece in _split_token(f" {token}" if index else token):
            if any(map(str.isalnum, piece)):
                starts.append(place if opening is None else opening)
                opening = None
            elif opening is None and (_is_opening_mark(piece) or _opens_dialogue(line, place)):
                opening = place
            place += len(piece)
    edges = [0, *starts[1:], len(line)] if starts else []
    return [line[start:stop] for start, stop in pairwise(edges)]


class Script(WordSequence):
    """A script's words, with the breaks at which a reader may well leave it or take it up."""

    def __init__(self, script: str, lexicon: Lexicon) -> None:
        super().__init__(lexicon)
        # What comes before each word, and after the last.
        self.breaks = bytearray([SENTENCE])
        self.is_aside = bytearray()
        # Of the asides, those that nobody is meant to say: timestamps, labels, and lines like "♪♪".
        self.is_unspeakable = bytearray()
        self.paragraphs = array("i")
        before = ""
        for number, paragraph in enumerate(find_paragraphs(script)):
            self._add_paragraph(paragraph, number, before)
            before = paragraph

    def join_abbreviations(self, language: str) -> None:
        """Take away the breaks after ordinals and abbreviations, once the language is known."""
        for row in range(1, len(self)):
            if self.breaks[row] == SENTENCE and self.paragraphs[row - 1] == self.paragraphs[row]:
                before = self.text(max(row - 2, 0), row - 1)
                word, after = self.text(row - 1, row), self.text(row, row + 1)
                if full_stop_binding(before, word, after, language) == FullStopBinding.STRONG:
                    self.breaks[row] = NOTHING

    def _add_paragraph(self, paragraph: str, number: int, before: str) -> None:
        first, words = len(self), split_words(paragraph) or [paragraph]
        ends = list(accumulate(map(len, words)))
        words[0] = spaced_after(before, words[0])
        for word in words:
            self._add(word)
            self.breaks.append(_break_after(word))
        self.breaks[-1] = SENTENCE
        self.is_aside.extend(bytes(len(words)))
        self.is_unspeakable.extend(bytes(len(words)))
        self.paragraphs.extend([number] * len(words))

        def mark_aside(start: int, stop: int, is_unspeakable: bool = False) -> None:
            if is_unspeakable:
                self.is_unspeakable[first + start : first + stop] = b"\1" * (stop - start)
            self.is_aside[first + start : first + stop] = b"\1" * (stop - start)
            self.breaks[first + start] = self.breaks[first + stop] = ASIDE

        if not any(map(str.isalnum, paragraph)):
            mark_aside(0, 1, is_unspeakable=True)
        if timestamp := TIMESTAMP.match(paragraph):
            mark_aside(0, 1, is_unspeakable=True)
        if label := LABEL.match(paragraph, timestamp.end() if timestamp else 0):
            start, stop = int(bool(timestamp)), bisect_left(ends, label.end()) + 1
            if 0 < stop - start <= _LONGEST_LABEL and not words[stop - 1].islower():
                mark_aside(start, stop, is_unspeakable=True)
        for brackets in _BRACKETED.finditer(paragraph):
            start = bisect_left(ends, brackets.start() + 1)
            stop = bisect_left(ends, brackets.end()) + 1
            # "(s)he" and "word[3]" are words to be said.
            outside = (
                (ends[start - 1] if start else 0, brackets.start()),
                (brackets.end(), ends[stop - 1]),
            )
            if all(b - a <= _MOST_MARKS and not normalise_word(paragraph[a:b]) for a, b in outside):
                mark_aside(start, stop)


class RecognisedWords(WordSequence):
    """The recognised words of a whole recording, held as arrays."""

    def __init__(self, lexicon: Lexicon, part: Span) -> None:
        super().__init__(lexicon)
        # What was transcribed of the recording.
        self.part = part
        self.starts, self.ends = array("q"), array("q")
        # For one token of the word.
        self.logprobs = array("f")
        # Time in which anything may have been said, in order.
        self.lost_spans: list[Span] = []
        self._sources: list[AnyResult] = []
        self._source_starts = array("q")

    def add(self, words: Iterable[TimelineWord]) -> None:
        source = None
        for word in words:
            if word.source is not source:
                source = word.source
                self._sources.append(_without_words(source))
                self._source_starts.append(len(self))
            self._add_word(word)

    def mark_lost(self, lost: Iterable[Span]) -> None:
        """Record the wordless parts of ordered, disjoint spans that may have lost words."""
        for span in lost:
            words = SpanUnion(bridge=_TOUCHING)
            for index in range(self.first_after(span.start), bisect_left(self.starts, span.end)):
                words.add(self.starts[index], self.ends[index])
            self.lost_spans += iter_complement(words, span)

    def first_after(self, time: int) -> int:
        return bisect_right(self.ends, time)

    def between(self, start: int, stop: int) -> Span:
        """Return the time from the end of the word before `start` to the start of word `stop`."""
        return Span(
            self.ends[start - 1] if start else self.part.start,
            self.starts[stop] if stop < len(self) else self.part.end,
        )

    def lost_spans_in(self, span: Span) -> list[Span]:
        """Return the lost spans within `span`, which must begin and end at words."""
        first = bisect_left(self.lost_spans, span.start, key=attrgetter("start"))
        return self.lost_spans[
            first : bisect_left(self.lost_spans, span.end, key=attrgetter("start"))
        ]

    def main_language(self) -> str | None:
        counts = Counter(source.language for source in self._sources)
        return max(counts, key=counts.__getitem__, default=None)

    def source(self, index: int) -> AnyResult:
        return self._sources[bisect_right(self._source_starts, index) - 1]

    def _add_word(self, word: TimelineWord) -> None:
        """Add a word. One of several Chinese characters is divided, as the script is."""
        pieces = [word.text] if word.text.isascii() else split_words(word.text) or [word.text]
        count, length = len(pieces), word.end - word.start
        edges = [word.start + length * index // count for index in range(count + 1)]
        for piece, (start, end) in zip(pieces, pairwise(edges), strict=True):
            self._add(piece)
            self.starts.append(start)
            self.ends.append(end)
            self.logprobs.append(word.logprob / word.token_count)


def _is_opening_mark(mark: str) -> bool:
    last = mark[-1:] or " "
    return last in "¿¡$€£#" or unicodedata.category(last) in ("Ps", "Pi")


def _opens_dialogue(line: str, place: int) -> bool:
    """Return whether a dash lies between two sentences, and so is the second's: Yes. - No."""
    return (
        DIALOGUE_DASH.match(line, place + 1) is not None
        and has_sentence_mark(line[max(place - _MOST_CLOSERS, 0) : place])
        and not line[place + 2 : place + 4].lstrip().islower()
    )


def _split_token(token: str) -> Iterator[str]:
    start = 0
    if not token.isascii() or "--" in token:
        # A dash before the first letter opens a line of dialogue.
        lead = next((index for index, each in enumerate(token) if each.isalnum()), len(token))
        for index in range(1, len(token)):
            before, character = token[index - 1], token[index]
            pair = before + character
            is_after_dash = index > lead and token.endswith(_DASHES, 0, index)
            is_letter = before != " " and starts_word(before, character)
            if (is_after_dash and character.isalnum()) or (is_letter and not _is_latin(pair)):
                yield token[start:index]
                start = index
    yield token[start:]


def _is_latin(pair: str) -> bool:
    """Return whether these are Latin letters or digits, which stay together even if full-width."""
    plain = unicodedata.normalize("NFKC", pair)
    return plain.isascii() and plain.isalnum()


def _break_after(word: str) -> int:
    if word[-1].isalnum():
        return NOTHING
    return SENTENCE if has_sentence_mark(word) else CLAUSE if has_clause_mark(word) else NOTHING


def _without_words(result: AnyResult) -> AnyResult:
    return StoredResult(
        words=[],
        language=result.language,
        language_probabilities=result.language_probabilities,
        no_speech_prob=result.no_speech_prob,
    )
