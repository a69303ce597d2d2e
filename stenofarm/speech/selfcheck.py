"""Proves a loaded model on the bundled sample, before it is trusted with anyone's recordings."""

import logging
import shlex
from collections.abc import Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np

from stenofarm.catalog.models import MODELS
from stenofarm.errors import FarmError
from stenofarm.speech import sample
from stenofarm.speech.backend import Floats
from stenofarm.speech.checkpoints import digest, stamps, used_files
from stenofarm.speech.family import Family
from stenofarm.speech.loading import Loader
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.text.unicode import normalise_word
from stenofarm.timebase import to_samples
from stenofarm.transcript.chunks import ChunkResult

logger = logging.getLogger(__name__)

# The smallest sound model passes these easily, and a broken one comes nowhere near.
_MIN_LIKENESS = 0.8
_CLOSE = to_samples(0.25)
_MIN_CLOSE_SHARE = 0.75
_QUOTED_CHARACTERS = 160
_KNOWN_GOOD = ("whisper-large-v3-turbo", "whisper-small")
# For each token. A sound model is far surer, even in the wrong language, and noise is near -10.
_MIN_MEAN_LOGPROB = -3.0
# Among the commonest words of English, and of no other language.
_ENGLISH = frozenset(("the", "and", "you", "that", "this", "with", "they", "what", "about"))


def check(family: Family, loader: Loader) -> str:
    """Say what the model did right, or raise `FarmError` (`self_check_failed`).

    The sample is English. A fine-tune may have lost that language, and need not say so in its
    config. So one that keeps to another language by itself must only show that it hears.
    """
    model, languages = loader.recipe.model, loader.capabilities.languages
    if "en" not in languages:
        return _check_hearing(_sentences(family, loader), loader)
    (heard,) = _recognise(family, loader, [sample.read_sample()], "en")
    expected = [normalise_word(word) for word in sample.SAMPLE_TEXT.split()]
    matcher = SequenceMatcher(None, expected, [normalise_word(word.text) for word in heard.words])
    if matcher.ratio() < _MIN_LIKENESS:
        fault = f"it wrote {_quoted(heard)} for {sample.SAMPLE_TEXT!r}"
        answers = _sentences(family, loader)
        if _must_know_english(loader) or not _keeps_to_another_language(answers):
            raise _failure(model, fault, _another_model(loader))
        passed = _check_hearing(answers, loader)
        logger.warning("%s seems not to know English: %s", model, fault)
        return passed
    errors = [
        abs(got - to_samples(wanted))
        for first, first_heard, size in matcher.get_matching_blocks()
        for word, times in zip(
            heard.words[first_heard : first_heard + size],
            sample.SAMPLE_TIMES[first:],
            strict=False,
        )
        for got, wanted in zip((word.start, word.end), times, strict=True)
    ]
    close = sum(error <= _CLOSE for error in errors)
    if close < _MIN_CLOSE_SHARE * len(errors):
        fault = f"its words are right, but {len(errors) - close} of {len(errors)} times are not"
        without_aligner = _commands(model, "STENOFARM_ALIGNER=whisper ")
        raise _failure(
            model, fault, without_aligner if loader.uses_aligner else _another_model(loader)
        )
    return "gets the sample's words and times right"


def _must_know_english(loader: Loader) -> bool:
    profile = loader.capabilities
    # Qwen3-ASR and large-v3 are known only by their shapes, which fine-tunes share.
    is_original = profile.family == "whisper" and profile.published_as not in (
        None,
        "whisper-large-v3",
    )
    return (
        is_original
        or loader.recipe.model.partition("@")[0] in MODELS
        or profile.languages == {"en"}
    )


def _sentences(family: Family, loader: Loader) -> list[ChunkResult]:
    """Recognise each of the sample's sentences, in the language that the model chooses."""
    sentences = np.split(sample.read_sample(), [to_samples(t) for t in sample.SAMPLE_PAUSES])
    return _recognise(family, loader, sentences, None)


def _keeps_to_another_language(answers: Sequence[ChunkResult]) -> bool:
    """A fine-tune does. A broken model writes wrong English, or strays between languages."""
    words = {normalise_word(word.text) for answer in answers for word in answer.words}
    return len({answer.language for answer in answers}) == 1 and words.isdisjoint(_ENGLISH)


def _check_hearing(answers: Sequence[ChunkResult], loader: Loader) -> str:
    """A broken engine writes nothing, noise, or the same for any audio."""
    words = [word for answer in answers for word in answer.words]
    logprob = sum(word.logprob for word in words) / max(sum(w.token_count for w in words), 1)
    if len({_quoted(each) for each in answers if each.words}) > 1 and logprob > _MIN_MEAN_LOGPROB:
        return "hears the sample, whose English words it is not held to"
    fault = f"it wrote {', '.join(map(_quoted, answers))} for {len(answers)} different sentences"
    raise _failure(loader.recipe.model, fault, _another_model(loader))


def _recognise(
    family: Family, loader: Loader, chunks: Sequence[Floats], language: str | None
) -> list[ChunkResult]:
    """One attempt each: the guards' retries would turn wrong times into wrong words."""
    try:
        attempts = family.decode([(chunk, RecognitionOptions(language)) for chunk in chunks])
    except RuntimeError as error:
        fault = f"its engine failed ({error})"
        raise _failure(loader.recipe.model, fault, _another_model(loader)) from error
    return [attempt.result for attempt in attempts]


def _quoted(answer: ChunkResult) -> str:
    return repr("".join(word.text for word in answer.words).strip()[:_QUOTED_CHARACTERS])


def check_once(family: Family, loader: Loader, passes: Path) -> None:
    """A pass is remembered in the folder `passes`, for these files, this build and this device."""
    files = [path for folder in loader.folders for path in used_files(folder)]
    code = sorted(Path(__file__).parent.rglob("*.py"))
    record = passes / digest([loader.recipe, loader.engine.identity(), stamps(files + code)])
    # Without a cache that we may use, the check just runs each time.
    with suppress(OSError):
        if record.exists():
            return
    check(family, loader)
    with suppress(OSError):
        passes.mkdir(parents=True, exist_ok=True)
        record.touch()


def _another_model(loader: Loader) -> str:
    return _commands(
        next(other for other in _KNOWN_GOOD if other != loader.capabilities.published_as)
    )


def _commands(model: str, setting: str = "") -> str:
    """`worker` joins a farm, and whoever ran `up` has none once its worker has refused."""
    up, worker = (
        f"`{setting}stenofarm {part} --model {shlex.quote(model)}`" for part in ("up", "worker")
    )
    return f"Run this instead: {up}, or to join a farm, {worker}."


def _failure(model: str, fault: str, advice: str) -> FarmError:
    message = f"{model} failed its check on the bundled sample: {fault}. {advice}"
    return FarmError("self_check_failed", message)
