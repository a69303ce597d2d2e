"""Word times from Qwen3-ForcedAligner, which classifies each unit's start and end."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import Generic

import numpy as np

from stenofarm.speech import checkpoints
from stenofarm.speech.aligners import Utterance, make_spans_monotonic
from stenofarm.speech.backend import AlignerBackend, ClassifyRequest, Clip, Floats
from stenofarm.speech.families.qwen3.tokens import MAX_AUDIO_TOKENS, Qwen3Tokens
from stenofarm.timebase import Span, to_samples

_HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002ceaf\U0002f800-\U0002fa1f"
_HAN_OR_RUN = re.compile(f"[{_HAN}]|[^{_HAN}]+")
# These are read by the word, Han characters and all.
_BY_WORD = ("ja", "ko")
ALIGNED_LANGUAGES = frozenset({"de", "en", "es", "fr", "it", "ja", "ko", "pt", "ru", "yue", "zh"})
_STEP_SETTING = "timestamp_segment_time"
_PUBLISHED_STEP_MILLISECONDS = 80


class ForcedAligner(Generic[Clip]):
    def __init__(
        self, backend: AlignerBackend[Clip], folder: Path, name: str, context_length: int
    ) -> None:
        self._backend = backend
        self._tokens = Qwen3Tokens(folder, name)
        self._room = context_length - len(self._tokens.audio) - MAX_AUDIO_TOKENS
        settings = self._tokens.config
        if (folder / checkpoints.PROCESSOR_CONFIG).is_file():
            settings = checkpoints.read_settings(folder / checkpoints.PROCESSOR_CONFIG) | settings
        self._step = to_samples(settings.get(_STEP_SETTING, _PUBLISHED_STEP_MILLISECONDS) / 1000)
        self._timestamp = (
            settings.get("timestamp_token_id") or self._tokens.controls("<timestamp>")[0]
        )

    def time(self, utterances: Sequence[Utterance]) -> list[list[Span]]:
        units = {each: fitting for each in utterances if (fitting := self._units_that_fit(each))}
        clips = self._backend.open([each.samples for each in units])
        prompts = [
            self._tokens.alignment_prompt([*chain(*u)], self._timestamp) for u in units.values()
        ]
        answers = self._backend.classify(list(map(ClassifyRequest, clips, prompts)))
        spans = {
            each: self._spans(logits, units[each], len(each.samples))
            for each, logits in zip(units, answers, strict=True)
        }
        return [_for_every_word(spans.get(each, []), each) for each in utterances]

    def _units_that_fit(self, utterance: Utterance) -> list[list[str]]:
        """By word. A decoder that loops can write more than the aligner's context holds."""
        tokens = self._tokens
        units = [units_of(word, utterance.language) for word in utterance.words]
        costs = (
            len(tokens.alignment_prompt(word, self._timestamp)) - len(tokens.audio)
            for word in units
        )
        return units[: bisect_right(list(accumulate(costs)), self._room)]

    def _spans(self, logits: Floats, units: Sequence[Sequence[str]], length: int) -> list[Span]:
        last_class = -(-length // self._step)
        times = [self._step * chosen for chosen in monotonic_argmax(logits[:, : last_class + 1])]
        slots = pairwise(accumulate((2 * len(word) for word in units), initial=0))
        return [Span(times[first], times[after - 1]) for first, after in slots]


def units_of(word: str, language: str) -> list[str]:
    """Split a word into the units in which the aligner was trained to read text.

    A word has at least one unit, and spans from its first to its last.
    """
    composed = unicodedata.normalize("NFC", word)
    kept = "".join(c for c in composed if c == "'" or unicodedata.category(c)[0] in "LN")
    if not kept:
        return [composed.strip()]
    return [kept] if language in _BY_WORD else _HAN_OR_RUN.findall(kept)


def _for_every_word(spans: list[Span], utterance: Utterance) -> list[Span]:
    length = len(utterance.samples)
    unplaced = [Span(length, length)] * (len(utterance.words) - len(spans))
    return make_spans_monotonic(spans + unplaced, length)


def monotonic_argmax(logits: Floats) -> list[int]:
    """Choose a class in each row, never lower than the row before's, with the greatest sum.

    Where the rows' best classes are in order, that is just those. Where they are not, the model's
    second thoughts decide, which repairing the best classes afterwards could not use.
    """
    best = logits.astype(np.float64)
    for row in range(1, len(best)):
        best[row] += np.maximum.accumulate(best[row - 1])
    chosen = [best.shape[1] - 1]
    for scores in best[::-1]:
        chosen.append(int(scores[: chosen[-1] + 1].argmax()))
    return chosen[:0:-1]
