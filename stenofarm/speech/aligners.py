"""Timing words that another model has recognised."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from stenofarm.errors import FarmError
from stenofarm.speech.backend import Floats
from stenofarm.speech.family import Family, FamilyWrapper, Hypothesis
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.timebase import Span, to_samples

logger = logging.getLogger(__name__)

_MIN_WORD = to_samples(0.04)
# A download can take long to fail.
_RELOAD_SECONDS = 600


@dataclass(frozen=True, eq=False)
class Utterance:
    """`words` are as written, with their punctuation and any space before them."""

    samples: Floats
    words: Sequence[str]
    language: str


class WordTimer(Protocol):
    def time(self, utterances: Sequence[Utterance]) -> list[list[Span]]:
        """Give each word's samples: in order, inside the chunk, and never of zero length."""


def in_order(spans: Sequence[Span], length: int) -> list[Span]:
    """Move spans as little as need be for each to have a stretch of its own within `length`."""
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


class ByLanguage:
    """Uses `timer` for its languages. The timer for all others is loaded when first needed.

    While that one cannot be had, `timer` stands in: one chunk that is heard as another language
    should not fail a recording on a machine without a network.
    """

    def __init__(
        self, timer: WordTimer, languages: Collection[str], load_other: Callable[[], WordTimer]
    ) -> None:
        self._timer, self._languages = timer, languages
        self._load_other = load_other
        self._other: WordTimer | None = None
        self._next_load = time.monotonic()
        self._loading = threading.Lock()

    def time(self, utterances: Sequence[Utterance]) -> list[list[Span]]:
        known = [each for each in utterances if each.language in self._languages]
        others = [each for each in utterances if each.words and each not in known]
        spans = dict(zip(known, self._timer.time(known), strict=True))
        if others:
            spans.update(zip(others, self._other_timer().time(others), strict=True))
        return [spans.get(each, []) for each in utterances]

    def _other_timer(self) -> WordTimer:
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
            return self._other or self._timer


class Retimed(FamilyWrapper):
    """A family whose words, in the given languages, take their times from `timer` instead."""

    def __init__(self, family: Family, timer: WordTimer, languages: Collection[str]) -> None:
        super().__init__(family)
        self._timer, self._languages = timer, languages

    def decode(self, requests: Sequence[tuple[Floats, RecognitionOptions]]) -> list[Hypothesis]:
        attempts = self._family.decode(requests)
        chosen = {
            index: Utterance(samples, [word.text for word in result.words], result.language)
            for index, (samples, options) in enumerate(requests)
            if (result := attempts[index].result).language in self._languages
            # An aligner can only time the words that were said.
            and options.task == "transcribe"
            and options.draft_tokens is None
        }
        for index, spans in zip(chosen, self._timer.time(list(chosen.values())), strict=True):
            result = attempts[index].result
            words = [
                w.at(span.start, span.end) for w, span in zip(result.words, spans, strict=True)
            ]
            attempts[index] = replace(
                attempts[index], result=result.model_copy(update={"words": words})
            )
        return attempts


class NotingFallback(FamilyWrapper):
    """Marks a family's results in the languages that its forced aligner does not know."""

    def __init__(self, family: Family, aligned: Collection[str]) -> None:
        super().__init__(family)
        self._aligned = aligned

    def decode(self, requests: Sequence[tuple[Floats, RecognitionOptions]]) -> list[Hypothesis]:
        return [
            each
            if each.result.language in self._aligned
            else replace(each, result=each.result.model_copy(update={"fallback_timing": True}))
            for each in self._family.decode(requests)
        ]
