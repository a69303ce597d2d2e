"""How right a transcript's words and times are."""

import json
from collections.abc import Sequence
from difflib import SequenceMatcher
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


def word_error_rate(reference: str, said: str, language: str | None) -> float:
    """In per cent, after Whisper's normaliser."""
    if language == "en":
        spellings = Path(hf_hub_download("openai/whisper-tiny", "normalizer.json"))
        normalise = EnglishTextNormalizer(json.loads(spellings.read_bytes()))
    else:
        normalise = BasicTextNormalizer()
    return 100 * jiwer.wer(normalise(reference), normalise(said))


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
