"""Loads a model as the settings say, and proves it."""

from stenofarm import places
from stenofarm.catalog import QWEN3_ALIGNER, canonical_model
from stenofarm.errors import PermanentError
from stenofarm.settings import Settings, variable
from stenofarm.speech.engines import Engine
from stenofarm.speech.guards import GuardedRecogniser
from stenofarm.speech.loading import Loader, OnDownload, Recipe
from stenofarm.speech.recogniser import Recogniser
from stenofarm.speech.selfcheck import check_once

_ALIGNERS = {None: None, "whisper": "whisper", "qwen3": QWEN3_ALIGNER}


def recipe_for(settings: Settings, model: str) -> Recipe:
    def checkpoint(name: str, choices: str) -> str:
        try:
            return canonical_model(getattr(settings, name))
        except PermanentError:
            message = f"Set {variable(name)} to {choices}, or to a checkpoint's hub name or folder."
            raise PermanentError("bad_setting", message) from None

    timing_model = checkpoint("timing_model", "a Whisper model's name")
    if settings.aligner in _ALIGNERS:
        return Recipe(model, _ALIGNERS[settings.aligner], timing_model)
    return Recipe(model, checkpoint("aligner", "qwen3 or whisper"), timing_model)


def load_proven(
    settings: Settings, model: str, engine: Engine, on_download: OnDownload
) -> Recogniser:
    loader = Loader(recipe_for(settings, model), engine, on_download)
    family = loader.load()
    if settings.self_check:
        check_once(family, loader, places.cache_dir(settings) / "checks")
    return GuardedRecogniser(family)
