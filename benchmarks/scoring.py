"""How right a transcript's words and times are."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cache
from pathlib import Path

import jiwer
import numpy as np
from huggingface_hub import hf_hub_download
from transformers.models.whisper.english_normalizer import (
    BasicTextNormalizer,
    EnglishTextNormalizer,
)

from benchmarks.corpus import TimedWord

CLOSE_SECONDS = 0.1
UNSPACED = frozenset({"ja", "km", "lo", "my", "th", "yue", "zh"})


@dataclass(frozen=True)
class Errors:
    """In words, or in characters for a language without spaces."""

    wrong: int = 0
    of: int = 0
    longest_missing: int = 0

    @property
    def rate(self) -> float:
        return 100 * self.wrong / self.of

    def __add__(self, other: "Errors") -> "Errors":
        longest = max(self.longest_missing, other.longest_missing)
        return Errors(self.wrong + other.wrong, self.of + other.of, longest)


def count_errors(reference: str, said: str, language: str | None) -> Errors:
    """After Whisper's normaliser."""
    texts = map(_normaliser(language), (reference, said))
    if language in UNSPACED:
        texts = (" ".join(text.replace(" ", "")) for text in texts)
    compared = jiwer.process_words(*texts)
    missing = [
        run.ref_end_idx - run.ref_start_idx
        for run in compared.alignments[0]
        if run.type == "delete"
    ]
    wrong = compared.substitutions + compared.deletions + compared.insertions
    return Errors(wrong, len(compared.references[0]), max(missing, default=0))


def word_error_rate(reference: str, said: str, language: str | None) -> float:
    return count_errors(reference, said, language).rate


@cache
def _normaliser(language: str | None) -> Callable[[str], str]:
    if language != "en":
        return BasicTextNormalizer()
    spellings = Path(hf_hub_download("openai/whisper-tiny", "normalizer.json"))
    return EnglishTextNormalizer(json.loads(spellings.read_bytes()))


def boundary_error(
    reference: Sequence[TimedWord], said: Sequence[TimedWord]
) -> tuple[float, float]:
    """Over the starts and ends of the words that both have: mean ms, and per cent within 100 ms."""

    def spellings(words: Sequence[TimedWord]) -> list[str]:
        return ["".join(filter(str.isalnum, word.casefold())) for word, *_ in words]

    matcher = SequenceMatcher(None, spellings(reference), spellings(said), autojunk=False)
    errors = np.abs(
        [
            np.subtract(reference[block.a + step][1:], said[block.b + step][1:])
            for block in matcher.get_matching_blocks()
            for step in range(block.size)
        ]
    )
    return 1000 * errors.mean(), 100 * (errors <= CLOSE_SECONDS + 1e-9).mean()
