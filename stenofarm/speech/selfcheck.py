"""Proves a loaded model on the bundled sample, before it is trusted with anyone's recordings."""

import shlex
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path

from stenofarm.errors import PermanentError
from stenofarm.speech import sample
from stenofarm.speech.checkpoint import used_files
from stenofarm.speech.family import Family
from stenofarm.speech.loading import Loader
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.stamps import digest, stamps
from stenofarm.timebase import to_samples
from stenofarm.transcript.writing import bare

# The smallest sound model passes these easily, and a broken one comes nowhere near.
_MIN_LIKENESS = 0.8
_CLOSE = to_samples(0.25)
_MIN_CLOSE_SHARE = 0.75
_QUOTED_CHARACTERS = 160
_KNOWN_GOOD = ("whisper-large-v3-turbo", "whisper-small")
_IF_NOT_ENGLISH = "If the checkpoint does not speak English, set STENOFARM_SELF_CHECK=false."


def check(family: Family, loader: Loader) -> None:
    """Raise `PermanentError` (`self_check_failed`) if the words or their times are wrong."""
    model = loader.recipe.model
    try:
        # One attempt: the guards' retries would turn wrong times into wrong words.
        result = family.attempt([(sample.read_sample(), RecognitionOptions("en"))])[0].result
    except RuntimeError as error:
        raise _failure(model, f"its engine failed ({error})", _another_model(loader)) from error
    expected = [bare(word) for word in sample.SAMPLE_TEXT.split()]
    matcher = SequenceMatcher(None, expected, [bare(word.text) for word in result.words])
    if matcher.ratio() < _MIN_LIKENESS:
        heard = "".join(word.text for word in result.words).strip()[:_QUOTED_CHARACTERS]
        fault = f"it wrote {heard!r} for {sample.SAMPLE_TEXT!r}"
        raise _failure(model, fault, f"{_another_model(loader)} {_IF_NOT_ENGLISH}")
    errors = [
        abs(got - to_samples(wanted))
        for first, first_heard, size in matcher.get_matching_blocks()
        for word, times in zip(
            result.words[first_heard : first_heard + size],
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
    return _commands(next(other for other in _KNOWN_GOOD if other != loader.profile.published_as))


def _commands(model: str, setting: str = "") -> str:
    """`worker` joins a farm, and whoever ran `up` has none once its worker has refused."""
    up, worker = (
        f"`{setting}stenofarm {part} --model {shlex.quote(model)}`" for part in ("up", "worker")
    )
    return f"Run this instead: {up}, or to join a farm, {worker}."


def _failure(model: str, fault: str, advice: str) -> PermanentError:
    message = f"{model} failed its check on the bundled sample: {fault}. {advice}"
    return PermanentError("self_check_failed", message)
