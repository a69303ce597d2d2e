"""Loads Qwen3-ASR and its forced aligner on each runtime. The two share a `model_type`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from stenofarm.catalog.capabilities import Capabilities
from stenofarm.speech import checkpoints
from stenofarm.speech.aligners import WordAligner
from stenofarm.speech.backend import AlignerBackend, Backend
from stenofarm.speech.backends.rust import RustAlignerBackend, RustQwen3Backend
from stenofarm.speech.families.qwen3 import gpu
from stenofarm.speech.families.qwen3.aligner import ALIGNED_LANGUAGES, ForcedAligner
from stenofarm.speech.families.qwen3.model import Qwen3, read_capabilities
from stenofarm.speech.families.qwen3.tokens import Qwen3Tokens, read_config
from stenofarm.speech.family import Family
from stenofarm.speech.registry import AlignerCheckpoint, Checkpoint, RecogniserCheckpoint, Runtime
from stenofarm.speech.runtimes.gpu.memory import EngineRole, GpuNeeds, GpuOptions
from stenofarm.speech.runtimes.rust import RustRuntime


class _Qwen3Network(Checkpoint):
    model_type = "qwen3_asr"
    usual_files = (*Checkpoint.usual_files, checkpoints.CHAT_TEMPLATES)
    _role: ClassVar[EngineRole]

    @classmethod
    def matches(cls, config: Mapping[str, Any]) -> bool:
        # The original layout gives the aligner the same architecture as the recogniser.
        thinker = config.get("thinker_config")
        has_classes = isinstance(thinker, dict) and thinker.get("classify_num")
        is_aligner = has_classes or "TokenClassification" in str(config.get("architectures"))
        return super().matches(config) and cls._role == ("aligner" if is_aligner else "recogniser")

    def gpu_needs(self, options: GpuOptions) -> GpuNeeds:
        return GpuNeeds(self._vllm_spec(options))

    def _vllm_spec(self, options: GpuOptions) -> gpu.Qwen3Spec:
        return gpu.read_spec(self.folder, self._role, options)

    def _context_length(self, runtime: Runtime) -> int:
        """Return the most tokens in a sequence."""
        if isinstance(runtime, RustRuntime):
            return int(read_config(self.folder)["text_config"]["max_position_embeddings"])
        return self._vllm_spec(runtime.options).context


class Qwen3Checkpoint(_Qwen3Network, RecogniserCheckpoint):
    description = "a Qwen3-ASR model"
    gpu_library = "vllm"
    times_words = False
    minimum_gpu_gib: ClassVar = {"qwen3-asr-0.6b": 10.3, "qwen3-asr-1.7b": 12.9}
    _role = "recogniser"

    def __init__(self, folder: Path, name: str) -> None:
        super().__init__(folder, name)
        self._tokens = Qwen3Tokens(folder, name)

    @property
    def capabilities(self) -> Capabilities:
        return read_capabilities(self._tokens.config)

    def load(self, runtime: Runtime) -> Family:
        return Qwen3(self.load_backend(runtime), self._tokens, self._context_length(runtime))

    def load_backend(self, runtime: Runtime) -> Backend[Any]:
        if isinstance(runtime, RustRuntime):
            return RustQwen3Backend(self.folder, threads=runtime.threads)
        return gpu.VllmQwen3(self._vllm_spec(runtime.options), runtime)


class Qwen3AlignerCheckpoint(_Qwen3Network, AlignerCheckpoint):
    description = "a forced aligner"
    languages = ALIGNED_LANGUAGES
    _role = "aligner"

    @classmethod
    def require_support(cls, runtime: Runtime) -> None:
        if not isinstance(runtime, RustRuntime):
            runtime.require_architecture(gpu.ARCHITECTURES[cls._role], cls._role)

    def load_aligner(self, runtime: Runtime) -> WordAligner:
        backend = self.load_backend(runtime)
        return ForcedAligner(backend, self.folder, self.name, self._context_length(runtime))

    def load_backend(self, runtime: Runtime) -> AlignerBackend[Any]:
        if isinstance(runtime, RustRuntime):
            return RustAlignerBackend(self.folder, threads=runtime.threads)
        return gpu.VllmAligner(self._vllm_spec(runtime.options), runtime)


CHECKPOINT_TYPES = (Qwen3Checkpoint, Qwen3AlignerCheckpoint)
