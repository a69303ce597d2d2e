"""Decodes a number group by group, where the model may have left a group out.

A decoder loses its place in "4242 4242 4242 4242", and writes a group too few. The number's time
still spans all of the groups, so there is no hole.
"""

import re
from itertools import groupby, pairwise

from rapidfuzz.distance import LCSseq

from stenofarm.speech.guards.asking import Asking
from stenofarm.speech.guards.hearing import Guard, Hearing, Listener
from stenofarm.speech.guards.inventions import believable
from stenofarm.speech.guards.loops import find_loop
from stenofarm.speech.tokenizer import digits_in
from stenofarm.text.unicode import spaced_after
from stenofarm.timebase import Span, to_samples, union
from stenofarm.transcript.chunks import ChunkWord

_MIN_GROUP_DIGITS = 3
_REPEATED_GROUP = re.compile(rf"(\d{{{_MIN_GROUP_DIGITS},}})\1")
# An amount is not read digit by digit: "2,333,333" has a group that is heard as "333,000".
_AMOUNT = re.compile(r"[$€£¥₹%]|(?<![\d,.])\d{1,3}([,.]\d{3})+(?![,.]?\d)")
_MIN_GROUP_TIME = to_samples(0.6)
_MIN_PAUSE = to_samples(0.25)
# Few people take this long over each digit.
_SLOW_DIGIT = to_samples(0.65)


def with_missing_groups(
    listener: Listener, hearing: Hearing, words: list[ChunkWord]
) -> Asking[list[ChunkWord]]:
    """Give `words`, with any number that proves to lack a group replaced by its groups."""
    if Guard.GROUPS not in listener.guards or listener.options.task == "translate":
        return words
    kept = []
    for _, run in groupby(words, lambda word: bool(digits_in(word.text))):
        number = list(run)
        is_repetitive = _REPEATED_GROUP.search(_digits(number))
        for word in number:
            count = len(digits_in(word.text))
            groups = _groups(listener, word) if count >= _MIN_GROUP_DIGITS else []
            is_slow = sum(group.length for group in groups) > count * _SLOW_DIGIT
            if len(groups) > 1 and (is_repetitive or is_slow) and not _AMOUNT.search(word.text):
                heard = yield from _hear_apart(listener, word, groups, hearing.language)
                if _adds_a_group(word, heard):
                    kept += heard
                    continue
            kept.append(word)
    return kept


def _groups(listener: Listener, word: ChunkWord) -> list[Span]:
    if word.end - word.start < 2 * _MIN_GROUP_TIME + _MIN_PAUSE:
        return []
    groups: list[Span] = []
    for span in union(listener.speech_in(Span(word.start, word.end)), bridge=_MIN_PAUSE):
        if groups and min(groups[-1].length, span.length) < _MIN_GROUP_TIME:
            span = Span(groups.pop().start, span.end)
        groups.append(span)
    return groups


def _hear_apart(
    listener: Listener, word: ChunkWord, groups: list[Span], language: str
) -> Asking[list[ChunkWord]]:
    cuts = [word.start, *((a.end + b.start) // 2 for a, b in pairwise(groups)), word.end]
    heard: list[ChunkWord] = []
    for start, end in pairwise(cuts):
        hearing = yield from listener.hear(Span(start, end), language)
        if hearing.has_run_out or find_loop(hearing.words) is not None:
            return []
        heard += believable(listener, hearing, is_retry=True)
    return [each.model_copy(update={"text": spaced_after("", each.text)}) for each in heard]


def _adds_a_group(word: ChunkWord, heard: list[ChunkWord]) -> bool:
    """Say whether `heard` has nearly all of the word's digits in order, and a group more."""
    old, new = digits_in(word.text), _digits(heard)
    has_scale = "000" in new and "000" not in old
    is_alike = LCSseq.similarity(old, new) >= len(old) - len(old) // 4
    return len(new) >= len(old) + _MIN_GROUP_DIGITS and is_alike and not has_scale


def _digits(words: list[ChunkWord]) -> str:
    return "".join(digits_in(word.text) for word in words)
