"""How right a transcript's words and times are."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cache
from pathlib import Path

import jiwer
import numpy as np
from huggingface_hub import hf_hub_download
from text_to_num import alpha2digit

from benchmarks.corpus import TimedWord
from stenofarm.transcript.postprocess.numbers.english_words import DIGITS, NOUGHTS

CLOSE_SECONDS = 0.1
# Their numbers are compared as digits, as the English normaliser does for its own.
DIGITISED = frozenset({"de", "es", "fr", "it", "nl", "pt"})
UNSPACED = frozenset({"ja", "km", "lo", "my", "th", "yue", "zh"})


@dataclass(frozen=True)
class Errors:
    """In words, or in characters for a language without spaces."""

    wrong: int = 0
    of: int = 0
    longest_missing: int = 0
    deleted: int = 0
    inserted: int = 0

    @property
    def rate(self) -> float:
        return 100 * self.wrong / self.of

    def __add__(self, other: "Errors") -> "Errors":
        return Errors(
            self.wrong + other.wrong,
            self.of + other.of,
            max(self.longest_missing, other.longest_missing),
            self.deleted + other.deleted,
            self.inserted + other.inserted,
        )


def count_errors(
    reference: str, hypothesis: str, language: str | None, by_digit: bool = False
) -> Errors:
    """After Whisper's normaliser, which drops fillers.

    `by_digit` makes each digit a word, and takes "OK" for "okay" and "alright" for "all right".
    """
    texts = map(_normaliser(language), (reference, hypothesis))
    if language in UNSPACED:
        texts = (" ".join(text.replace(" ", "")) for text in texts)
    elif by_digit:
        texts = (" ".join(_split_digits(text)) for text in texts)
    return _compare(*texts)


def english_words(text: str) -> list[str]:
    """Return the words that `by_digit` compares, with "one" as a digit too."""
    words = _split_digits(_normaliser("en")(text.replace("’", "'")))
    return ["1" if word == "one" else word for word in words]


def _split_digits(normalised: str) -> list[str]:
    text = re.sub(r"\balright\b", "all right", re.sub(r"\bok\b", "okay", normalised))
    return re.findall(r"\d|[^\s\d.$%]+", text)


def digit_errors(digits: str, hypothesis: str) -> Errors:
    """Of the digits alone, whether they are written as figures or as English words."""
    words = re.findall(r"\d|[a-z]+", hypothesis.casefold())
    figures = [str(DIGITS.get(word, 0 if word in NOUGHTS else word)) for word in words]
    return _compare(" ".join(digits), " ".join(filter(str.isdigit, figures)))


def _compare(reference: str, hypothesis: str) -> Errors:
    if not reference.strip():
        return Errors(wrong=len(hypothesis.split()), inserted=len(hypothesis.split()))
    compared = jiwer.process_words(reference, hypothesis)
    missing = [
        run.ref_end_idx - run.ref_start_idx
        for run in compared.alignments[0]
        if run.type == "delete"
    ]
    wrong = compared.substitutions + compared.deletions + compared.insertions
    longest = max(missing, default=0)
    return Errors(
        wrong, len(compared.references[0]), longest, compared.deletions, compared.insertions
    )


def word_error_rate(reference: str, hypothesis: str, language: str | None) -> float:
    return count_errors(reference, hypothesis, language).rate


@cache
def _normaliser(language: str | None) -> Callable[[str], str]:
    # Not at the top, as importing transformers would delay a refusal of bad arguments by seconds.
    from transformers.models.whisper.english_normalizer import (
        BasicTextNormalizer,
        EnglishTextNormalizer,
    )

    basic = BasicTextNormalizer()
    if language in DIGITISED:
        return lambda text: basic(alpha2digit(text.lower(), language, threshold=0))
    if language != "en":
        return basic
    spellings = Path(hf_hub_download("openai/whisper-tiny", "normalizer.json"))
    return EnglishTextNormalizer(json.loads(spellings.read_bytes()))


def boundary_error(
    reference: Sequence[TimedWord], hypothesis: Sequence[TimedWord]
) -> tuple[float, float]:
    """Over the starts and ends of the words that both have: mean ms, and per cent within 100 ms."""

    def spellings(words: Sequence[TimedWord]) -> list[str]:
        return ["".join(filter(str.isalnum, word.casefold())) for word, *_ in words]

    matcher = SequenceMatcher(None, spellings(reference), spellings(hypothesis), autojunk=False)
    errors = np.abs(
        [
            np.subtract(reference[block.a + step][1:], hypothesis[block.b + step][1:])
            for block in matcher.get_matching_blocks()
            for step in range(block.size)
        ]
    )
    return 1000 * errors.mean(), 100 * (errors <= CLOSE_SECONDS + 1e-9).mean()
