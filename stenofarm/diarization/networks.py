"""Finds and runs the diarization networks, on onnxruntime.

Segmentation is pyannote's segmentation-3.0. Speaker embedding is 3D-Speaker's CAM++ (Wang et al.,
"CAM++: A Fast and Efficient Network for Speaker Verification Using Context-Aware Masking", 2023).
"""

import hashlib
import os
from collections.abc import Mapping
from functools import cache
from math import ceil
from pathlib import Path
from typing import NamedTuple

import huggingface_hub as hub
import numpy as np
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from stenofarm.audio.pcm import Mono
from stenofarm.diarization.embeddings import (
    EMBEDDING_SAMPLES,
    SEGMENTATION_FRAMES,
    SEGMENTATION_WINDOW,
    Activity,
)
from stenofarm.errors import FarmError, first_line
from stenofarm.timebase import SAMPLE_RATE

# Kaldi's filterbank
_FBANK_FRAME, _FBANK_HOP, _MEL_BINS = 400, 160, 80
_FFT_SIZE = 512
_LOWEST_HERTZ = 20
_PRE_EMPHASIS = 0.97
_POVEY_WINDOW = (np.hanning(_FBANK_FRAME) ** 0.85).astype(np.float32)

# Each class is a set of at most two of a window's three local speakers: Plaquet and Bredin,
# "Powerset multi-class cross entropy loss for neural speaker diarization", 2023.
_POWERSET_CLASSES = np.array(
    [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]], np.bool_
)
# CAM++ pools over segments of this many input frames: 100 of its own, after a stride of 2.
_EMBEDDING_FRAMES = EMBEDDING_SAMPLES // _FBANK_HOP
# Before 1.29, onnxruntime averages an incomplete segment as if zeros filled the rest:
# https://github.com/microsoft/onnxruntime/issues/16203
_POOLS_INCOMPLETE_SEGMENTS = tuple(map(int, onnxruntime.__version__.split(".")[:2])) >= (1, 29)
# The features that `embed` computes, as sherpa-onnx's exports declare them in their metadata.
# `normalize_samples` is 1 for samples within [-1, 1], and 0 for the range of 16-bit integers.
FEATURE_METADATA = {
    "sample_rate": str(SAMPLE_RATE),
    "normalize_samples": "1",
    "feature_normalize_type": "global-mean",
}
_LOG_ERRORS_ONLY = 3


class NetworkFile(NamedTuple):
    """A network's ONNX file: its name in an operator's folder, and its pinned place on the hub."""

    name_in_folder: str
    repository: str
    name_on_hub: str
    revision: str
    sha256: str


SEGMENTATION = NetworkFile(
    "segmentation.onnx",
    "onnx-community/pyannote-segmentation-3.0",
    "onnx/model.onnx",
    "733a93b6473d019a773298e08cefa686894b1854",
    "057ee564753071c0b09b5b611648b50ac188d50846bff5f01e9f7bbf1591ea25",
)
# sherpa-onnx's export, in its maintainer's repository.
EMBEDDING = NetworkFile(
    "embedding.onnx",
    "csukuangfj/speaker-embedding-models",
    "3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx",
    "0743f301363dec56491a490f6d6cbc9d67f9a3bf",
    "aa3cfc16963a10586a9393f5035d6d6b57e98d358b347f80c2a30bf4f00ceba2",
)


class OnnxSegmentation:
    """The segmentation network alone, which redaction uses to find overlapped speech."""

    def __init__(self, path: Path) -> None:
        self._session = _OnnxSession(
            path, (1, SEGMENTATION_WINDOW), (SEGMENTATION_FRAMES, len(_POWERSET_CLASSES))
        )

    def segment(self, window: Mono) -> Activity:
        classes = self._session.run(window[None]).argmax(axis=1)
        return np.asarray(_POWERSET_CLASSES[classes])


class OnnxNetworks(OnnxSegmentation):
    """Both networks. Any number of threads may share them: a call runs on its caller's alone.

    `identity` is the SHA-256 of the embedding network's file.
    """

    def __init__(self, segmentation: Path, embedding: Path) -> None:
        super().__init__(segmentation)
        self._embedding = _OnnxSession(embedding, (_EMBEDDING_FRAMES, _MEL_BINS), None)
        _require_our_features(embedding, self._embedding.metadata)
        self.identity = _sha256(embedding)
        can_halve = _POOLS_INCOMPLETE_SEGMENTS and self._embedding.takes_any_length
        self._frame_multiple = _EMBEDDING_FRAMES // 2 if can_halve else _EMBEDDING_FRAMES

    def embed(self, samples: Mono) -> NDArray[np.float32]:
        """Return a clip's embedding. Its features are repeated to fill a whole second, or two."""
        features = log_mel(samples[:EMBEDDING_SAMPLES])
        frames = ceil(len(features) / self._frame_multiple) * self._frame_multiple
        features = np.resize(features, (frames, _MEL_BINS))
        return self._embedding.run(features - features.mean(axis=0))


def locate(weights: NetworkFile, folder: Path | None) -> Path:
    """Return the file's path: in the operator's `folder`, or else from the Hugging Face hub."""
    if folder is None:
        return _download(weights)
    if not os.access(path := folder.expanduser() / weights.name_in_folder, os.R_OK):
        raise FarmError(
            "model_unavailable",
            f"The folder that STENOFARM_SPEAKER_MODELS names has no {path.name} that can be read. "
            "Put it there on the workers, or unset that to have it downloaded.",
        )
    return path


def log_mel(samples: Mono) -> NDArray[np.float32]:
    """Return Kaldi's log mel filterbank features, which CAM++ was trained on: (frame, mel bin).

    The options are those of 3D-Speaker's training and of the test in sherpa-onnx's export: no
    dither, only whole frames (`snip_edges`), and mel bins from 20 Hz to half the sample rate.
    """
    frames = sliding_window_view(samples, _FBANK_FRAME)[::_FBANK_HOP]
    frames = frames - frames.mean(axis=1, keepdims=True)
    frames -= _PRE_EMPHASIS * np.concatenate([frames[:, :1], frames[:, :-1]], axis=1)
    power = np.abs(np.fft.rfft(frames * _POVEY_WINDOW, _FFT_SIZE)).astype(np.float32) ** 2
    # `@` would wake BLAS's threads, which then spin on the cores that transcription needs.
    energies = np.einsum("tf,bf->tb", power, _mel_filters())
    return np.asarray(np.log(np.maximum(energies, np.finfo(np.float32).eps)))


@cache
def _mel_filters() -> NDArray[np.float32]:
    bins = np.log1p(np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE) / 700)
    edges, step = np.linspace(np.log1p(_LOWEST_HERTZ / 700), bins[-1], _MEL_BINS + 2, retstep=True)
    return np.asarray(np.maximum(1 - np.abs(bins - edges[1:-1, None]) / step, 0), np.float32)


class _OnnxSession:
    def __init__(
        self, path: Path, input_shape: tuple[int, ...], output_shape: tuple[int, ...] | None
    ) -> None:
        """Load a network and check its shapes. An `output_shape` of None is any vector."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = _LOG_ERRORS_ONLY
        try:
            self._session = onnxruntime.InferenceSession(
                str(path), options, providers=["CPUExecutionProvider"]
            )
            # Exports of one network name its input differently.
            self._input = self._session.get_inputs()[0].name
            self.takes_any_length = not isinstance(self._session.get_inputs()[0].shape[1], int)
            self.metadata: Mapping[str, str] = self._session.get_modelmeta().custom_metadata_map
            shape = self.run(np.zeros(input_shape, np.float32)).shape
        except Exception as error:  # onnxruntime's errors have no narrower base.
            raise _damaged_error(path, "onnxruntime cannot run it") from error
        if shape != output_shape if output_shape else len(shape) != 1:
            raise _damaged_error(path, f"it gives the shape {shape}")

    def run(self, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.asarray(self._session.run(None, {self._input: inputs[None]})[0][0])


def _require_our_features(path: Path, metadata: Mapping[str, str]) -> None:
    """Refuse a network that declares other features. One that declares none is let through."""
    if metadata.keys().isdisjoint(FEATURE_METADATA):
        return
    for key, ours in FEATURE_METADATA.items():
        if (theirs := metadata.get(key, "")) != ours:
            raise _damaged_error(path, f"its metadata gives {key} as {theirs!r}, not {ours!r}")


def _damaged_error(path: Path, cause: str) -> FarmError:
    return FarmError(
        "model_unavailable",
        f"{path.name} is damaged or is another network: {cause}. Replace it on the workers, or "
        "remove it from their cache.",
    )


def _download(weights: NetworkFile) -> Path:
    """Return the file from the hub's cache, downloading only if none there has the checksum."""
    hub_file = weights.repository, weights.name_on_hub
    try:
        for revision in (weights.revision, "main"):
            cached = hub.try_to_load_from_cache(*hub_file, revision=revision)
            if isinstance(cached, str) and _sha256(Path(cached)) == weights.sha256:
                return Path(cached)
        force = not hub.is_offline_mode()
        path = Path(hub.hf_hub_download(*hub_file, revision=weights.revision, force_download=force))
    except Exception as error:  # Xet transfers and proxies fail with nothing narrower.
        # The hub wraps a refusal or a failed connection in an error that does not name it.
        raise _download_error(weights, first_line(error.__cause__ or error)) from error
    if _sha256(path) != weights.sha256:
        raise _download_error(weights, f"the file that came lacks the SHA-256 {weights.sha256}")
    return path


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _download_error(weights: NetworkFile, cause: str) -> FarmError:
    return FarmError(
        "model_unavailable",
        f"{weights.repository} could not be downloaded: {cause}. Check the worker's "
        "network and its free disk, set HF_ENDPOINT to a mirror, or set "
        f"STENOFARM_SPEAKER_MODELS to a folder with {SEGMENTATION.name_in_folder} and "
        f"{EMBEDDING.name_in_folder}.",
    )
