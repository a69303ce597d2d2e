"""Replaces the words that `redaction` has found, as a transcript is stitched."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from stenofarm.options import Policy
from stenofarm.timebase import to_samples, to_seconds
from stenofarm.transcript.chunks import TimelineWord
from stenofarm.transcript.postprocess.timed_edits import merge_timed_words
from stenofarm.transcript.types import Entity, Notice

POLICY_OF: dict[Entity, Policy] = {
    "card_number": "card",
    "card_expiry": "card",
    "card_code": "card",
    "phone": "phone",
    "account": "account",
    "email": "email",
    "name": "name",
    "address": "address",
    "birth_date": "birth_date",
}

# Masks come from a transcript's times, which are rounded to the millisecond.
_ROUNDING = to_samples(0.001)
# A word's alternative tokens may spell what its neighbours say, or crosstalk.
_TOKENS_MARGIN = to_samples(5)
_LETTER_OR_DIGIT = re.compile(r"[^\W_]")


class Mask(NamedTuple):
    """Consecutive words of one channel that are to be masked. The times are in samples."""

    start: int
    end: int
    channel: int | None
    entity: Entity


def label(entity: Entity) -> str:
    return f"[{POLICY_OF.get(entity, 'redacted').upper()}]"


def merge_masks(masks: Iterable[Mask]) -> list[Mask]:
    """Join each channel's masks that overlap, as a `TextMasker` needs. The first names the rest."""
    merged: defaultdict[int | None, list[Mask]] = defaultdict(list)
    for mask in sorted(masks, key=lambda mask: mask.start):
        own = merged[mask.channel]
        if own and mask.start < own[-1].end:
            own[-1] = own[-1]._replace(end=max(own[-1].end, mask.end))
        else:
            own.append(mask)
    return list(chain.from_iterable(merged.values()))


class TextMasker:
    """Masks the sentences of one transcript, which it must be given in order.

    A mask becomes one word, its label, even across sentences. With `as_hashes`, each word keeps
    its place and its punctuation.
    """

    def __init__(self, masks: Iterable[Mask], as_hashes: bool = False) -> None:
        self._by_channel: defaultdict[int | None, list[Mask]] = defaultdict(list)
        for mask in sorted(masks, key=lambda mask: mask.start):
            self._by_channel[mask.channel].append(mask)
        self._as_hashes = as_hashes
        self._labelled: dict[int | None, Mask] = {}

    def apply(self, sentence: list[TimelineWord]) -> list[TimelineWord]:
        """Return the sentence as it is shown. It is empty if an earlier label stands for it all."""
        shown: list[TimelineWord] = []
        for word in sentence:
            if (mask := self._mask_of(word)) is None:
                shown.append(replace(word, tokens=None) if any(self._near(word)) else word)
            elif self._as_hashes:
                text = _LETTER_OR_DIGIT.sub("#", word.text)
                shown.append(replace(word, text=text, tokens=None, redacted=mask.entity))
            elif self._labelled.get(mask.channel) != mask:
                self._labelled[mask.channel] = mask
                text = f" {label(mask.entity)}"
                end = max(word.end, mask.end)
                shown.append(replace(word, text=text, end=end, tokens=None, redacted=mask.entity))
            elif shown:
                # For its confidence.
                merged = merge_timed_words([shown[-1], word], shown[-1].text)
                shown[-1] = replace(merged, end=max(shown[-1].end, word.end), tokens=None)
        return shown

    def covers(self, word: TimelineWord) -> bool:
        return self._mask_of(word) is not None

    def warnings(self) -> Iterator[Notice]:
        masks = chain.from_iterable(self._by_channel.values())
        if unchecked := [mask for mask in masks if mask.entity == "unchecked"]:
            seconds = to_seconds(sum(mask.end - mask.start for mask in unchecked))
            message = (
                f"{seconds:.1f} s of speech is not in English, which alone redaction covers, so it "
                "is masked whole. If all of the recording is English, give language=en."
            )
            yield Notice(code="foreign_speech_masked", message=message)

    def _mask_of(self, word: TimelineWord) -> Mask | None:
        middle = (word.start + word.end) // 2
        own = (mask for mask in self._near(word) if mask.channel == word.source.channel)
        return next((m for m in own if m.start - _ROUNDING <= middle <= m.end + _ROUNDING), None)

    def _near(self, word: TimelineWord) -> Iterator[Mask]:
        """Yield the masks of every channel that lie within `_TOKENS_MARGIN` of a word."""
        for masks in self._by_channel.values():
            at = bisect_right(masks, word.end + _TOKENS_MARGIN, key=lambda mask: mask.start)
            while at and masks[at - 1].end >= word.start - _TOKENS_MARGIN:
                at -= 1
                yield masks[at]
