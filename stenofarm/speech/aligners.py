"""Forced alignment: timing words that another model has recognised."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from stenofarm.errors import FarmError
from stenofarm.speech.backend import Floats
from stenofarm.speech.family import (
    DecodeRequest,
    Family,
    FamilyWrapper,
    Hypothesis,
    assumed_language,
)
from stenofarm.timebase import Span, to_samples

logger = logging.getLogger(__name__)

_MIN_WORD = to_samples(0.04)
# A download can take long to fail.
_RELOAD_SECONDS = 600


@dataclass(frozen=True, eq=False)
class Utterance:
    """Audio and its words, as written: with their punctuation and any space before them."""

    samples: Floats
    words: Sequence[str]
    language: str


class WordAligner(Protocol):
    def time(self, utterances: Sequence[Utterance]) -> list[list[Span]]:
        """Return each word's samples: in order, inside the chunk, and never of zero length."""


def make_spans_monotonic(spans: Sequence[Span], length: int) -> list[Span]:
    """Move spans as little as need be to be in order and not empty, within `length`."""
    shortest = min(_MIN_WORD, length // max(len(spans), 1))
    pushed, floor = [], 0
    for span in spans:
        start = max(span.start, floor)
        floor = max(span.end, start + shortest)
        pushed.append(Span(start, floor))
    fitted, ceiling = [], length
    for span in reversed(pushed):
        end = min(span.end, ceiling)
        ceiling = min(span.start, end - shortest)
        fitted.append(Span(ceiling, end))
    return fitted[::-1]


class FallbackAligner:
    """Uses `aligner` for its languages. The aligner for all others is loaded when first needed.

    While that one cannot be loaded, `aligner` stands in: one chunk that is taken for another
    language should not fail a recording on a machine without a network.
    """

    def __init__(
        self,
        aligner: WordAligner,
        languages: Collection[str],
        load_other: Callable[[], WordAligner],
    ) -> None:
        self._aligner, self._languages = aligner, languages
        self._load_other = load_other
        self._other: WordAligner | None = None
        self._next_load = time.monotonic()
        self._loading = threading.Lock()

    def time(self, utterances: Sequence[Utterance]) -> list[list[Span]]:
        known = [each for each in utterances if each.language in self._languages]
        others = [each for each in utterances if each.words and each not in known]
        spans = dict(zip(known, self._aligner.time(known), strict=True))
        if others:
            spans.update(zip(others, self._other_aligner().time(others), strict=True))
        return [spans.get(each, []) for each in utterances]

    def _other_aligner(self) -> WordAligner:
        with self._loading:
            if self._other is None and time.monotonic() >= self._next_load:
                try:
                    self._other = self._load_other()
                except FarmError as error:
                    if error.code != "model_unavailable":
                        raise
                    self._next_load = time.monotonic() + _RELOAD_SECONDS
                    logger.warning(
                        "The aligner will time languages that it does not know, perhaps badly, "
                        "for want of the model in STENOFARM_TIMING_MODEL. %s",
                        error.message,
                    )
            return self._other or self._aligner


class AlignedFamily(FamilyWrapper):
    """A family whose words take their times from `aligner`.

    With a forced aligner, hypotheses outside its `aligned` languages are marked, and are left to
    the family if that `times_words`.
    """

    def __init__(
        self,
        family: Family,
        aligner: WordAligner,
        aligned: Collection[str] | None,
        times_words: bool,
    ) -> None:
        super().__init__(family)
        self._aligner, self._aligned, self._times_words = aligner, aligned, times_words

    def decode(self, requests: Sequence[DecodeRequest]) -> list[Hypothesis]:
        hypotheses, to_time = self._family.decode(requests), {}
        for index, (request, each) in enumerate(zip(requests, hypotheses, strict=True)):
            language = each.language or assumed_language(self.capabilities, request.options)
            if self._aligned is not None and language not in self._aligned:
                hypotheses[index] = replace(each, fallback_timing=True)
                if self._times_words:
                    continue
            # An aligner takes one language at a time.
            if each.parts:
                continue
            # An aligner can only time the words that were spoken.
            if request.options.task == "transcribe":
                to_time[index] = Utterance(request.samples, [w.text for w in each.words], language)
        for index, spans in zip(to_time, self._aligner.time(list(to_time.values())), strict=True):
            hypotheses[index] = hypotheses[index].with_times(spans)
        return hypotheses
