"""From a model's name to something that transcribes."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from stenofarm.catalog.capabilities import Capabilities
from stenofarm.catalog.models import QWEN3_ALIGNER, QWEN3_LANGUAGES, TIMING_MODEL
from stenofarm.errors import FarmError
from stenofarm.speech import checkpoints
from stenofarm.speech.aligners import ByLanguage, NotingFallback, Retimed, WordTimer
from stenofarm.speech.download import fetch_checkpoint
from stenofarm.speech.engines import Engine, Lineup, RustEngine
from stenofarm.speech.families.qwen3.aligner import ALIGNED_LANGUAGES, ForcedAligner
from stenofarm.speech.families.qwen3.model import Qwen3
from stenofarm.speech.families.qwen3.tokens import Qwen3Tokens
from stenofarm.speech.families.whisper.aligner import WhisperTimer
from stenofarm.speech.families.whisper.model import VERBATIM_PROMPTS, Whisper
from stenofarm.speech.families.whisper.settings import WhisperSettings
from stenofarm.speech.family import Family
from stenofarm.speech.guards import GuardedRecogniser
from stenofarm.speech.published import published_qwen3
from stenofarm.speech.rationing import Rationed
from stenofarm.speech.recogniser import Recogniser

logger = logging.getLogger(__name__)

OnDownload = Callable[[int, int], None]

_KINDS: dict[checkpoints.Kind, str] = {
    "whisper": "a Whisper model",
    "qwen3": "a Qwen3-ASR model",
    "aligner": "a forced aligner",
}


@dataclass(frozen=True)
class ModelConfig:
    """Canonical names. `aligner` is a checkpoint, "whisper", or None for the family's own way."""

    model: str
    aligner: str | None = None
    # Times the words of Qwen3-ASR when the aligner does not.
    timing_model: str = TIMING_MODEL


class Loader:
    """Raises `FarmError` with the code `model_unavailable` or `bad_checkpoint`."""

    # Set by `load`.
    capabilities: Capabilities

    def __init__(
        self, recipe: ModelConfig, engine: Engine, on_download: OnDownload | None = None
    ) -> None:
        self.recipe, self.engine = recipe, engine
        # Every checkpoint that has been loaded.
        self.folders: list[Path] = []
        self.uses_aligner = False
        self._on_download = on_download

    def load(self) -> Family:
        model = self.recipe.model
        folder, kind = self._locate(model, "whisper", "qwen3")
        family = self._whisper(folder) if kind == "whisper" else self._qwen3(folder)
        return NotingFallback(family, ALIGNED_LANGUAGES) if self.uses_aligner else family

    def _whisper(self, folder: Path) -> Family:
        settings = WhisperSettings.read(folder, self.recipe.model)
        spoken = [settings.tuned_language] if settings.tuned_language else settings.language_tokens
        self.capabilities = Capabilities(
            "whisper",
            frozenset(spoken or ["en"]),
            settings.published_as,
            settings.translates,
            verbatim_languages=frozenset(VERBATIM_PROMPTS),
        )
        aligner = None if self.recipe.aligner in (None, "whisper") else self._find_aligner()
        self.engine.prepare(Lineup(folder, aligner))
        family: Family = Whisper(self.engine.whisper(folder), settings)
        if most := self.engine.most_open_chunks():
            family = Rationed(family, most)
        return Retimed(family, self._aligner(aligner), ALIGNED_LANGUAGES) if aligner else family

    def _qwen3(self, folder: Path) -> Family:
        tokens = Qwen3Tokens(folder, self.recipe.model)
        aligner = None if self.recipe.aligner == "whisper" else self._find_aligner_if_possible()
        self.engine.prepare(Lineup(folder, aligner, self.recipe.timing_model))
        backend = self.engine.qwen3(folder)
        context_length = self.engine.qwen3_context(folder)
        self.capabilities = Capabilities(
            "qwen3", frozenset(QWEN3_LANGUAGES), published_qwen3(folder)
        )
        if aligner is None:
            return Qwen3(backend, tokens, self._whisper_timer(), context_length)
        timer = ByLanguage(self._aligner(aligner), ALIGNED_LANGUAGES, self._whisper_timer)
        return Qwen3(backend, tokens, timer, context_length)

    def _find_aligner_if_possible(self) -> Path | None:
        try:
            return self._find_aligner()
        except FarmError as error:
            # An operator who named the aligner wants that one or none.
            if self.recipe.aligner or error.code not in ("model_unavailable", "vllm_too_old"):
                raise
            logger.warning("%s will time the words. %s", self.recipe.timing_model, error.message)
            return None

    def _find_aligner(self) -> Path:
        self.engine.check_aligner()
        return self._locate(self.recipe.aligner or QWEN3_ALIGNER, "aligner")[0]

    def _aligner(self, folder: Path) -> WordTimer:
        self.uses_aligner = True
        name = self.recipe.aligner or QWEN3_ALIGNER
        backend = self.engine.aligner(folder)
        return ForcedAligner(backend, folder, name, self.engine.qwen3_context(folder))

    def _whisper_timer(self) -> WordTimer:
        folder, _ = self._locate(self.recipe.timing_model, "whisper")
        settings = WhisperSettings.read(folder, self.recipe.timing_model)
        return WhisperTimer(self.engine.timing_whisper(folder), settings)

    def _locate(self, name: str, *wanted: checkpoints.Kind) -> tuple[Path, checkpoints.Kind]:
        folder = locate_checkpoint(name, self._on_download)
        kind = checkpoints.kind_of(folder / checkpoints.CONFIG, name)
        if kind not in wanted:
            expected = " or ".join(_KINDS[each] for each in wanted)
            raise FarmError("bad_checkpoint", f"{name} is {_KINDS[kind]}. Give {expected}.")
        self.folders.append(folder)
        return folder, kind


def load_recogniser(
    model: str, *, threads: int | None = None, on_download: OnDownload | None = None
) -> Recogniser:
    """Load the canonical `model` on the CPU. `on_download` gets the bytes done and in all."""
    return GuardedRecogniser(Loader(ModelConfig(model), RustEngine(threads), on_download).load())


def locate_checkpoint(model: str, on_download: OnDownload | None = None) -> Path:
    """Give the folder that holds all of the canonical `model`, downloading it if need be."""
    folder = Path(model)
    if not folder.is_absolute():
        folder = fetch_checkpoint(model, on_download)
    try:
        if missing := checkpoints.missing_files(folder):
            raise checkpoints.bad_checkpoint(model, f"it has no {', '.join(missing)}")
    except OSError as error:
        raise FarmError(
            "model_unavailable",
            f"The folder {model} cannot be read on this worker: {error.strerror}. Put the "
            "checkpoint there, or give a model's name.",
        ) from error
    return folder
