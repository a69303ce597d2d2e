"""Word times from Qwen3-ForcedAligner, which classifies each unit's start and end."""

from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import Generic

import numpy as np

from stenofarm.speech import checkpoint
from stenofarm.speech.backend import Classifier, ClassifyRequest, Clip, Floats
from stenofarm.speech.qwen3.tokens import Qwen3Tokens
from stenofarm.speech.qwen3.units import units_of
from stenofarm.speech.timers import Utterance, in_order
from stenofarm.timebase import Span, to_samples

ALIGNED_LANGUAGES = frozenset({"de", "en", "es", "fr", "it", "ja", "ko", "pt", "ru", "yue", "zh"})
_STEP_SETTING = "timestamp_segment_time"
_PUBLISHED_STEP_MILLISECONDS = 80


class ForcedAligner(Generic[Clip]):
    def __init__(self, backend: Classifier[Clip], folder: Path, name: str) -> None:
        self._backend = backend
        self._tokens = Qwen3Tokens(folder, name)
        settings = self._tokens.config
        if (folder / checkpoint.PROCESSOR_CONFIG).is_file():
            settings = checkpoint.read_settings(folder / checkpoint.PROCESSOR_CONFIG) | settings
        self._step = to_samples(settings.get(_STEP_SETTING, _PUBLISHED_STEP_MILLISECONDS) / 1000)
        self._timestamp = (
            settings.get("timestamp_token_id") or self._tokens.controls("<timestamp>")[0]
        )

    def time(self, utterances: Sequence[Utterance]) -> list[list[Span]]:
        units = {
            each: [units_of(word, each.language) for word in each.words]
            for each in utterances
            if each.words
        }
        clips = self._backend.open([each.samples for each in units])
        prompts = [
            self._tokens.alignment_prompt([*chain(*u)], self._timestamp) for u in units.values()
        ]
        answers = self._backend.classify(list(map(ClassifyRequest, clips, prompts)))
        logits = dict(zip(units, answers, strict=True))
        return [
            self._spans(logits[each], units[each], len(each.samples)) if each.words else []
            for each in utterances
        ]

    def _spans(self, logits: Floats, units: Sequence[Sequence[str]], length: int) -> list[Span]:
        last_class = -(-length // self._step)
        times = [self._step * chosen for chosen in rising_classes(logits[:, : last_class + 1])]
        slots = pairwise(accumulate((2 * len(word) for word in units), initial=0))
        return in_order([Span(times[first], times[after - 1]) for first, after in slots], length)


def rising_classes(logits: Floats) -> list[int]:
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
