"""Loads a model as the settings say, and proves it."""

import logging
import os

from stenofarm.catalog.capabilities import Capabilities
from stenofarm.catalog.models import QWEN3_ALIGNER, canonical_model
from stenofarm.errors import FarmError
from stenofarm.hardware.detection import objections, only
from stenofarm.hardware.devices import Hardware
from stenofarm.services import paths
from stenofarm.settings import Settings, variable
from stenofarm.speech.backends.vllm.engine import VllmEngine, VllmOptions
from stenofarm.speech.engines import Engine, RustEngine
from stenofarm.speech.guards import GuardedRecogniser
from stenofarm.speech.loading import Loader, ModelConfig, OnDownload
from stenofarm.speech.recogniser import Recogniser
from stenofarm.speech.selfcheck import check_once

logger = logging.getLogger(__name__)

_ALIGNERS = {None: None, "whisper": "whisper", "qwen3": QWEN3_ALIGNER}


def recipe_for(settings: Settings, model: str) -> ModelConfig:
    def checkpoint(name: str, choices: str) -> str:
        try:
            return canonical_model(getattr(settings, name))
        except FarmError:
            message = f"Set {variable(name)} to {choices}, or to a checkpoint's hub name or folder."
            raise FarmError("bad_setting", message) from None

    timing_model = checkpoint("timing_model", "a Whisper model's name")
    if settings.aligner in _ALIGNERS:
        return ModelConfig(model, _ALIGNERS[settings.aligner], timing_model)
    return ModelConfig(model, checkpoint("aligner", "qwen3 or whisper"), timing_model)


def engine_for(settings: Settings, hardware: Hardware, threads: int | None = None) -> Engine:
    for objection in objections(hardware):
        logger.warning("%s.", objection)
    if hardware.accelerator == "cpu":
        return RustEngine(threads, paths.cache_dir(settings) / "weights")
    if hardware.devices:
        # vLLM reads fewer of a vendor's variables than detection does.
        os.environ.update(only(hardware, hardware.devices))
    return VllmEngine(hardware, vllm_options(settings))


def vllm_options(settings: Settings) -> VllmOptions:
    return VllmOptions(
        memory_share=settings.gpu_memory_share,
        aligner_memory_share=settings.gpu_aligner_memory_share,
        eager=settings.gpu_eager,
        batch_size=settings.gpu_batch_size,
        context_length=settings.gpu_context_length,
        timeout_seconds=settings.engine_timeout_seconds,
    )


class ProvenModel:
    """A `ServedModel` on the engine that suits the hardware."""

    def __init__(
        self, settings: Settings, name: str, hardware: Hardware, threads: int | None
    ) -> None:
        self.name, self.hardware = name, hardware
        self._settings, self._threads = settings, threads
        self._engine: Engine | None = None

    def load(self, on_download: OnDownload) -> tuple[Recogniser, Capabilities]:
        settings, recipe = self._settings, recipe_for(self._settings, self.name)
        self._engine = engine_for(settings, self.hardware, self._threads)
        loader = Loader(recipe, self._engine, on_download)
        family = loader.load()
        if settings.self_check:
            check_once(family, loader, paths.cache_dir(settings) / "checks")
        return GuardedRecogniser(family), loader.capabilities

    def check_health(self) -> None:
        if self._engine:
            self._engine.check_health()

    def close(self) -> None:
        if self._engine:
            self._engine.close()
