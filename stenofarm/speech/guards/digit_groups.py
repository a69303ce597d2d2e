"""Recovers a group of digits that the model dropped, by decoding a number group by group.

A decoder loses its place in "4242 4242 4242 4242", and writes a group too few. The number's time
still spans all of the groups, so no speech seems to have been missed.
"""

import re
from itertools import groupby, pairwise

from rapidfuzz.distance import LCSseq

from stenofarm.speech.guards.chunk_decoder import ChunkDecoder, DecodeCoroutine, Guard
from stenofarm.speech.guards.hallucinations import drop_hallucinations
from stenofarm.speech.guards.loops import find_repetition_loop
from stenofarm.speech.tokenizer import digits_in
from stenofarm.text.unicode import spaced_after
from stenofarm.timebase import Span, to_samples, union
from stenofarm.transcript.chunks import ChunkWord

_MIN_GROUP_DIGITS = 3
_REPEATED_GROUP = re.compile(rf"(\d{{{_MIN_GROUP_DIGITS},}})\1")
# An amount is not read digit by digit: "2,333,333" has a group that sounds like "333,000".
_AMOUNT = re.compile(r"[$€£¥₹%]|(?<![\d,.])\d{1,3}([,.]\d{3})+(?![,.]?\d)")
_MIN_GROUP_TIME = to_samples(0.6)
_MIN_PAUSE = to_samples(0.25)
# Few people take this long over each digit.
_SLOW_DIGIT = to_samples(0.65)


def recover_digit_groups(
    decoder: ChunkDecoder, words: list[ChunkWord], language: str
) -> DecodeCoroutine[list[ChunkWord]]:
    """Return `words`, with any number that proves to lack a group replaced by its groups."""
    if Guard.DIGIT_GROUPS not in decoder.guards or decoder.options.task == "translate":
        return words
    kept = []
    for _, run in groupby(words, lambda word: bool(digits_in(word.text))):
        number = list(run)
        is_repetitive = _REPEATED_GROUP.search(_digits(number))
        for word in number:
            count = len(digits_in(word.text))
            groups = _find_groups(decoder, word) if count >= _MIN_GROUP_DIGITS else []
            is_slow = sum(group.length for group in groups) > count * _SLOW_DIGIT
            if len(groups) > 1 and (is_repetitive or is_slow) and not _AMOUNT.search(word.text):
                decoded = yield from _decode_groups(decoder, word, groups, language)
                if _adds_a_group(word, decoded):
                    kept += decoded
                    continue
            kept.append(word)
    return kept


def _find_groups(decoder: ChunkDecoder, word: ChunkWord) -> list[Span]:
    if word.end - word.start < 2 * _MIN_GROUP_TIME + _MIN_PAUSE:
        return []
    groups: list[Span] = []
    for span in union(decoder.speech_in(Span(word.start, word.end)), bridge=_MIN_PAUSE):
        if groups and min(groups[-1].length, span.length) < _MIN_GROUP_TIME:
            span = Span(groups.pop().start, span.end)
        groups.append(span)
    return groups


def _decode_groups(
    decoder: ChunkDecoder, word: ChunkWord, groups: list[Span], language: str
) -> DecodeCoroutine[list[ChunkWord]]:
    cuts = [word.start, *((a.end + b.start) // 2 for a, b in pairwise(groups)), word.end]
    decoded: list[ChunkWord] = []
    for start, end in pairwise(cuts):
        hypothesis = yield from decoder.decode(Span(start, end), language)
        if hypothesis.truncated or find_repetition_loop(hypothesis.words) is not None:
            return []
        decoded += drop_hallucinations(decoder, hypothesis, is_retry=True)
    return [each.model_copy(update={"text": spaced_after("", each.text)}) for each in decoded]


def _adds_a_group(word: ChunkWord, decoded: list[ChunkWord]) -> bool:
    """Return whether `decoded` has nearly all of the word's digits in order, and a group more."""
    old, new = digits_in(word.text), _digits(decoded)
    has_scale = "000" in new and "000" not in old
    is_alike = LCSseq.similarity(old, new) >= len(old) - len(old) // 4
    return len(new) >= len(old) + _MIN_GROUP_DIGITS and is_alike and not has_scale


def _digits(words: list[ChunkWord]) -> str:
    return "".join(digits_in(word.text) for word in words)
