"""The parts that Deepgram's results for recordings and for streams share: words and models."""

from collections.abc import Sequence
from statistics import fmean
from uuid import NAMESPACE_URL, uuid5

from stenofarm.transcript.postprocess.punctuation import bare_text
from stenofarm.transcript.stitching.segments import DECIMALS, Fields
from stenofarm.transcript.types import Word

# Their answers still have this member, always with this value.
TRANSACTION_KEY = "deprecated"


def word_fields(word: Word, language: str, is_punctuated: bool) -> Fields:
    """Return a word in their form: bare, and with punctuation in a member of its own."""
    # A mask stays as it is, and so does a word that is all punctuation.
    bare = word.word if word.redacted else bare_text(word.word, language) or word.word
    fields = {"word": bare, "start": word.start, "end": word.end, "confidence": word.confidence}
    return fields | {"punctuated_word": word.word} if is_punctuated else fields


def mean_confidence(confidences: Sequence[float]) -> float:
    return round(fmean(confidences or [0]), DECIMALS)


def model_uuid(model: str) -> str:
    """Return an id for a model, which is the same on every farm."""
    return str(uuid5(NAMESPACE_URL, f"stenofarm:model:{model}"))


def model_info(model: str) -> Fields:
    """Describe a model. Their schema requires a version and an architecture."""
    return {"name": model, "version": "latest", "arch": "stenofarm"}
