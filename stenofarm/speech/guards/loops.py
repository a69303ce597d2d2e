"""Detects repetition loops, in which a decoder repeats itself. `fallback` decodes them again."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from stenofarm.audio.vad import true_runs
from stenofarm.text.unicode import normalise_word
from stenofarm.timebase import to_samples
from stenofarm.transcript.chunks import ChunkWord

# People do repeat themselves, but seldom both this often and at this length.
_MIN_REPEATS = 4
_MIN_LOOP_WORDS = 16
# A loop may also stay inside one word: a few letters over and over, or a mark upon itself.
_LOOPING_LETTERS = re.compile(r"(\D{1,4}?)\1{15}")
_THRICE = re.compile(r"(.)\1\1")
# Words that have no sound of their own are timed on top of each other. Nobody speaks this fast.
_COLLAPSED_WORDS = 8
_COLLAPSED_TIME = to_samples(0.4)


def find_repetition_loop(words: Sequence[ChunkWord]) -> int | None:
    """Return the index of the word at which a looping phrase first repeats."""
    numbers: dict[str, int] = {}
    text = np.array([numbers.setdefault(normalise_word(word.text), len(numbers)) for word in words])
    starts = [
        run.start + period
        for period in range(1, len(words) // _MIN_REPEATS + 1)
        for run in true_runs(text[period:] == text[:-period])
        if run.length + period >= max(_MIN_REPEATS * period, _MIN_LOOP_WORDS)
    ]
    starts += [index for index, word in enumerate(words) if _loops_within(word.text)]
    return min(starts, default=None)


def _loops_within(word: str) -> bool:
    has_piled_marks = any(unicodedata.category(c)[0] == "M" for c in _THRICE.findall(word))
    return has_piled_marks or bool(_LOOPING_LETTERS.search(word))


def find_collapsed_times(words: Sequence[ChunkWord]) -> int | None:
    """Return the index of the first of several words that are timed on top of each other."""
    lasts = words[_COLLAPSED_WORDS - 1 :]
    return next(
        (i for i, last in enumerate(lasts) if last.end - words[i].start < _COLLAPSED_TIME), None
    )
