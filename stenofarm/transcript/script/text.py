"""A script as words, with the places at which a reader may well leave it or take it up."""

import re
from array import array
from bisect import bisect_left
from itertools import accumulate

from stenofarm.text.unicode import has_clause_mark, has_sentence_mark, normalise_word, spaced_after
from stenofarm.transcript.abbreviations import Binding, binding
from stenofarm.transcript.script.paragraphs import LABEL, TIMESTAMP, find_paragraphs
from stenofarm.transcript.script.words import Lexicon, Words, split_words

# What lies between two words. An aside is a timestamp, a speaker's label or text in brackets.
NOTHING, CLAUSE, SENTENCE, ASIDE = range(4)

_BRACKETED = re.compile(r"\[[^\[\]]*\]|\([^()]*\)|（[^（）]*）|【[^【】]*】")
# Spaces and punctuation beside brackets, in the same word.
_MOST_MARKS = 8
# In words, which in Chinese are characters.
_LONGEST_LABEL = 5


class Script(Words):
    def __init__(self, script: str, lexicon: Lexicon) -> None:
        super().__init__(lexicon)
        # What comes before each word, and after the last.
        self.breaks = bytearray([SENTENCE])
        self.is_aside = bytearray()
        # Of the asides, those that nobody is meant to say: timestamps, labels, and lines like "♪♪".
        self.is_silent = bytearray()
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
                if binding(before, word, after, language) == Binding.STRONG:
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
        self.is_silent.extend(bytes(len(words)))
        self.paragraphs.extend([number] * len(words))

        def mark_aside(start: int, stop: int, is_silent: bool = False) -> None:
            if is_silent:
                self.is_silent[first + start : first + stop] = b"\1" * (stop - start)
            self.is_aside[first + start : first + stop] = b"\1" * (stop - start)
            self.breaks[first + start] = self.breaks[first + stop] = ASIDE

        if not any(map(str.isalnum, paragraph)):
            mark_aside(0, 1, is_silent=True)
        if timestamp := TIMESTAMP.match(paragraph):
            mark_aside(0, 1, is_silent=True)
        if label := LABEL.match(paragraph, timestamp.end() if timestamp else 0):
            start, stop = int(bool(timestamp)), bisect_left(ends, label.end()) + 1
            if 0 < stop - start <= _LONGEST_LABEL and not words[stop - 1].islower():
                mark_aside(start, stop, is_silent=True)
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


def _break_after(word: str) -> int:
    if word[-1].isalnum():
        return NOTHING
    return SENTENCE if has_sentence_mark(word) else CLAUSE if has_clause_mark(word) else NOTHING
