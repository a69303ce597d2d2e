"""pyannote's segmentation-3.0 and 3D-Speaker's CAM++, on onnxruntime."""

import hashlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

import huggingface_hub as hub
import numpy as np
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from stenofarm.audio.pcm import Mono
from stenofarm.diarization.embeddings import FRAMES, PRINT_SAMPLES, WINDOW, Activity
from stenofarm.errors import FarmError, first_line
from stenofarm.timebase import SAMPLE_RATE

# MERGED FROM filterbank:
# Kaldi's log mel filterbank, which the voiceprint network was trained on.

FRAME, HOP, BANDS = 400, 160, 80
_FFT_SIZE = 512
_LOWEST_HERTZ = 20
_PRE_EMPHASIS = 0.97
_POVEY_WINDOW = (np.hanning(FRAME) ** 0.85).astype(np.float32)


def log_mel(samples: Mono) -> NDArray[np.float32]:
    """Give a row of bands for each whole frame."""
    frames = sliding_window_view(samples, FRAME)[::HOP]
    frames = frames - frames.mean(axis=1, keepdims=True)
    frames -= _PRE_EMPHASIS * np.concatenate([frames[:, :1], frames[:, :-1]], axis=1)
    power = np.abs(np.fft.rfft(frames * _POVEY_WINDOW, _FFT_SIZE)).astype(np.float32) ** 2
    # `@` would wake BLAS's threads, which then spin on the cores that transcription needs.
    energies = np.einsum("tf,bf->tb", power, _triangles())
    return np.asarray(np.log(np.maximum(energies, np.finfo(np.float32).eps)))


@cache
def _triangles() -> NDArray[np.float32]:
    bins = np.log1p(np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE) / 700)
    edges, step = np.linspace(np.log1p(_LOWEST_HERTZ / 700), bins[-1], BANDS + 2, retstep=True)
    return np.asarray(np.maximum(1 - np.abs(bins - edges[1:-1, None]) / step, 0), np.float32)


# MERGED FROM networks:

# Each of the network's classes is a set of at most two of a window's three voices.
_VOICES_OF_CLASS = np.array(
    [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]], np.bool_
)
# CAM++ pools over stretches of this many frames, and ONNX exports differ on an incomplete one.
_PRINT_FRAMES = PRINT_SAMPLES // HOP
_ERRORS_ONLY = 3


class OnnxNetworks:
    """Any number of threads may share these. Each call runs on its caller's thread alone."""

    def __init__(self, segmentation: Path, embedding: Path) -> None:
        self._segmentation = _Network(segmentation, (1, WINDOW), (FRAMES, len(_VOICES_OF_CLASS)))
        self._embedding = _Network(embedding, (_PRINT_FRAMES, BANDS), None)

    def activity(self, window: Mono) -> Activity:
        classes = self._segmentation.run(window[None]).argmax(axis=1)
        return np.asarray(_VOICES_OF_CLASS[classes])

    def voiceprint(self, samples: Mono) -> NDArray[np.float32]:
        bands = log_mel(samples)
        bands = np.resize(bands, (_PRINT_FRAMES, BANDS))
        return self._embedding.run(bands - bands.mean(axis=0))


class _Network:
    def __init__(self, path: Path, takes: tuple[int, ...], gives: tuple[int, ...] | None) -> None:
        """`gives` is None for a vector of any length."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = _ERRORS_ONLY
        try:
            self._session = onnxruntime.InferenceSession(
                str(path), options, providers=["CPUExecutionProvider"]
            )
            # Exports of one network name it differently.
            self._input = self._session.get_inputs()[0].name
            shape = self.run(np.zeros(takes, np.float32)).shape
        except Exception as error:  # onnxruntime's errors have no narrower base.
            raise _unusable(path, "onnxruntime cannot run it") from error
        if shape != gives if gives else len(shape) != 1:
            raise _unusable(path, f"it gives the shape {shape}")

    def run(self, given: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.asarray(self._session.run(None, {self._input: given[None]})[0][0])


def _unusable(path: Path, cause: str) -> FarmError:
    return FarmError(
        "model_unavailable",
        f"{path.name} is damaged or is another network: {cause}. Replace it on the diarize "
        "workers, or remove it from their cache.",
    )


# MERGED FROM weights:
# Finds the two networks' files: in the operator's folder, or on the Hugging Face hub.


class Weights(NamedTuple):
    name_in_folder: str
    repository: str
    name_on_hub: str
    revision: str
    sha256: str


SEGMENTATION = Weights(
    "segmentation.onnx",
    "onnx-community/pyannote-segmentation-3.0",
    "onnx/model.onnx",
    "733a93b6473d019a773298e08cefa686894b1854",
    "057ee564753071c0b09b5b611648b50ac188d50846bff5f01e9f7bbf1591ea25",
)
# sherpa-onnx's export, in its maintainer's repository.
EMBEDDING = Weights(
    "embedding.onnx",
    "csukuangfj/speaker-embedding-models",
    "3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx",
    "0743f301363dec56491a490f6d6cbc9d67f9a3bf",
    "aa3cfc16963a10586a9393f5035d6d6b57e98d358b347f80c2a30bf4f00ceba2",
)


def locate(weights: Weights, folder: Path | None) -> Path:
    if folder is None:
        return _from_hub(weights)
    if not (path := folder.expanduser() / weights.name_in_folder).is_file():
        raise FarmError(
            "model_unavailable",
            f"The folder that STENOFARM_SPEAKER_MODELS names has no {path.name}. Put it there on "
            "the diarize workers, or unset that to have it downloaded.",
        )
    return path


def _from_hub(weights: Weights) -> Path:
    """This does not touch the network if the hub's cache has the file, with the right checksum."""
    place = weights.repository, weights.name_on_hub
    try:
        for revision in (weights.revision, "main"):
            cached = hub.try_to_load_from_cache(*place, revision=revision)
            if isinstance(cached, str) and _sha256(Path(cached)) == weights.sha256:
                return Path(cached)
        path = Path(hub.hf_hub_download(*place, revision=weights.revision, force_download=True))
    except Exception as error:  # Xet transfers and proxies fail with nothing narrower.
        raise _unavailable(weights, first_line(error)) from error
    if _sha256(path) != weights.sha256:
        raise _unavailable(weights, f"the file that came lacks the SHA-256 {weights.sha256}")
    return path


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _unavailable(weights: Weights, cause: str) -> FarmError:
    return FarmError(
        "model_unavailable",
        f"{weights.repository} could not be downloaded: {cause}. Check the diarize worker's "
        "network and its free disk, set HF_ENDPOINT to a mirror, or set "
        f"STENOFARM_SPEAKER_MODELS to a folder with {SEGMENTATION.name_in_folder} and "
        f"{EMBEDDING.name_in_folder}.",
    )
