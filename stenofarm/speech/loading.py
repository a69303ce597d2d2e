"""From a model's name to something that transcribes."""

from collections.abc import Callable
from pathlib import Path

from stenofarm.catalog import MODELS
from stenofarm.errors import PermanentError
from stenofarm.speech import checkpoint
from stenofarm.speech.backends.rust import RustBackend
from stenofarm.speech.download import fetch_checkpoint
from stenofarm.speech.guards import GuardedRecogniser
from stenofarm.speech.recogniser import Recogniser
from stenofarm.speech.whisper.family import Whisper
from stenofarm.speech.whisper.settings import WhisperSettings


def load_recogniser(
    model: str,
    *,
    threads: int | None = None,
    on_download: Callable[[int, int], None] | None = None,
) -> Recogniser:
    """Load the canonical `model`. `on_download` gets the bytes done and in all, if any are needed.

    Raises `PermanentError` with the code `model_unavailable` or `bad_checkpoint`.
    """
    folder = locate_checkpoint(model, on_download)
    settings = WhisperSettings.read(folder, model)
    return GuardedRecogniser(Whisper(RustBackend(folder, threads=threads), settings))


def locate_checkpoint(model: str, on_download: Callable[[int, int], None] | None = None) -> Path:
    """Give the folder that holds all of the canonical `model`, downloading it if need be."""
    folder = Path(model)
    if not folder.is_absolute():
        folder = fetch_checkpoint(MODELS.get(model, model), on_download)
    try:
        if missing := checkpoint.missing_files(folder):
            raise checkpoint.bad_checkpoint(model, f"it has no {', '.join(missing)}")
        checkpoint.require_whisper(folder / checkpoint.CONFIG, model)
    except OSError as error:
        raise PermanentError(
            "model_unavailable",
            f"The folder {model} cannot be read on this worker: {error.strerror}. Put the "
            "checkpoint there, or give a model's name.",
        ) from error
    return folder
