"""Recognises a published checkpoint by its content, so that its name and folder do not matter."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stenofarm.speech import checkpoints
from stenofarm.speech.backend import Floats


class WhisperArchitecture(NamedTuple):
    width: int
    encoder_layers: int
    decoder_layers: int
    vocabulary: int


# Each one's short name, and the `fingerprint` of its weights on the hub if that has been taken.
_WHISPERS: dict[WhisperArchitecture, tuple[str, str | None]] = {
    WhisperArchitecture(384, 4, 4, 51865): ("whisper-tiny", "2f8c988154f864cc"),
    WhisperArchitecture(512, 6, 6, 51865): ("whisper-base", "f7d82c5441e890ac"),
    WhisperArchitecture(768, 12, 12, 51865): ("whisper-small", "df2a9e306fe26f4f"),
    WhisperArchitecture(1024, 24, 24, 51865): ("whisper-medium", "e8895cd4214b6cf0"),
    WhisperArchitecture(1280, 32, 4, 51866): ("whisper-large-v3-turbo", "62bc1dd22feeab28"),
    WhisperArchitecture(1280, 32, 32, 51866): ("whisper-large-v3", None),
}
# By the decoder's width and layers.
_QWEN3S = {(1024, 28): "qwen3-asr-0.6b", (2048, 28): "qwen3-asr-1.7b"}
_VALUES_PER_TENSOR = 64


def published_whisper(
    folder: Path, architecture: WhisperArchitecture, tuned_language: str | None
) -> str | None:
    """Give the short name of the published Whisper in `folder`, or None for any other weights."""
    if architecture not in _WHISPERS:
        return None
    name, expected = _WHISPERS[architecture]
    sample = sample_weights(folder)
    if expected:
        return name if fingerprint(sample) == expected else None
    # OpenAI's weights are float16 values. Training leaves finer ones, unless they are rounded.
    is_float16 = np.array_equal(sample, sample.astype(np.float16))
    return name if is_float16 and tuned_language is None else None


def published_qwen3(folder: Path) -> str | None:
    """Give the short name of the Qwen3-ASR of this size. Its fine-tunes get that name too."""
    config = checkpoints.unnested(checkpoints.read_settings(folder / checkpoints.CONFIG))
    decoder = config["text_config"]
    return _QWEN3S.get((decoder.get("hidden_size"), decoder.get("num_hidden_layers")))


def sample_weights(folder: Path) -> Floats:
    """Give the first values of each of a Whisper's tensors: a few hundred kilobytes at most.

    Every tensor counts, since a fine-tune may change only a few. The output projection does not,
    since it is tied to the embeddings and only some programs save it.
    """
    tensors = {
        name.removeprefix("model."): tensor
        for name, tensor in checkpoints.read_tensors(folder).items()
        if name != "proj_out.weight"
    }
    return np.concatenate([tensors[name].first(_VALUES_PER_TENSOR) for name in sorted(tensors)])


def fingerprint(sample: Floats) -> str:
    """Hash the values as bfloat16, so that a copy in any precision gives the same."""
    bits = sample.view(np.uint32)
    # To the nearest, and ties to even, as torch converts.
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return hashlib.sha256(rounded.astype("<u2").tobytes()).hexdigest()[:16]
