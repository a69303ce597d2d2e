"""A script as words, with the places at which a reader may well leave it or take it up."""

import re
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import accumulate

from stenofarm.transcript.script.paragraphs import LABEL, find_paragraphs
from stenofarm.transcript.script.words import Lexicon, Words, split_words
from stenofarm.transcript.writing import bare, has_clause_mark, has_sentence_mark, spaced_after

# What lies between two words. An aside is a speaker's label or text in brackets.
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
        self.paragraphs = array("i")
        before = ""
        for number, paragraph in enumerate(_with_words(find_paragraphs(script))):
            self._add_paragraph(paragraph, number, before)
            before = paragraph

    def _add_paragraph(self, paragraph: str, number: int, before: str) -> None:
        first, words = len(self), split_words(paragraph)
        ends = list(accumulate(map(len, words)))
        words[0] = spaced_after(before, words[0])
        for word in words:
            self._add(word)
            self.breaks.append(_break_after(word))
        self.breaks[-1] = SENTENCE
        self.is_aside.extend(bytes(len(words)))
        self.paragraphs.extend([number] * len(words))

        def mark_aside(start: int, stop: int) -> None:
            self.is_aside[first + start : first + stop] = b"\1" * (stop - start)
            self.breaks[first + start] = self.breaks[first + stop] = ASIDE

        if label := LABEL.match(paragraph):
            stop = bisect_left(ends, label.end()) + 1
            if stop <= _LONGEST_LABEL and not words[stop - 1].islower():
                mark_aside(0, stop)
        for brackets in _BRACKETED.finditer(paragraph):
            start = bisect_left(ends, brackets.start() + 1)
            stop = bisect_left(ends, brackets.end()) + 1
            # "(s)he" and "word[3]" are words to be said.
            outside = (
                (ends[start - 1] if start else 0, brackets.start()),
                (brackets.end(), ends[stop - 1]),
            )
            if all(b - a <= _MOST_MARKS and not bare(paragraph[a:b]) for a, b in outside):
                mark_aside(start, stop)


def _with_words(paragraphs: Iterable[str]) -> Iterator[str]:
    """A row of stars or dashes has no word to be timed by, so it joins the paragraph before."""
    held: list[str] = []
    has_words = False
    for paragraph in paragraphs:
        if any(map(str.isalnum, paragraph)):
            if has_words:
                yield " ".join(held)
                held = []
            has_words = True
        held.append(paragraph)
    if has_words:
        yield " ".join(held)


def _break_after(word: str) -> int:
    if word[-1].isalnum():
        return NOTHING
    return SENTENCE if has_sentence_mark(word) else CLAUSE if has_clause_mark(word) else NOTHING
