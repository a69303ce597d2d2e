"""Made-up Qwen3-ASR and forced-aligner checkpoints in the published layouts, written by NumPy."""

from tests.support.qwen3.checkpoint import Layout, write_aligner, write_recogniser
from tests.support.qwen3.sizes import ALIGNER_0_6B, RECOGNISER_0_6B, TINY, Size
from tests.support.qwen3.vocabulary import LANGUAGES

__all__ = [
    "ALIGNER_0_6B",
    "LANGUAGES",
    "RECOGNISER_0_6B",
    "TINY",
    "Layout",
    "Size",
    "write_aligner",
    "write_recogniser",
]
