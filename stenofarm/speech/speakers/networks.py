"""pyannote's segmentation-3.0 and 3D-Speaker's CAM++, on onnxruntime."""

from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from stenofarm.audio.pcm import Mono
from stenofarm.errors import PermanentError
from stenofarm.speech.speakers import filterbank
from stenofarm.speech.speakers.listening import FRAMES, PRINT_SAMPLES, WINDOW, Activity

# Each of the network's classes is a set of at most two of a window's three voices.
_VOICES_OF_CLASS = np.array(
    [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]], np.bool_
)
# CAM++ pools over stretches of this many frames, and ONNX exports differ on an incomplete one.
_PRINT_FRAMES = PRINT_SAMPLES // filterbank.HOP
_ERRORS_ONLY = 3


class OnnxNetworks:
    """Any number of threads may share these. Each call runs on its caller's thread alone."""

    def __init__(self, segmentation: Path, embedding: Path) -> None:
        self._segmentation = _Network(segmentation, (1, WINDOW), (FRAMES, len(_VOICES_OF_CLASS)))
        self._embedding = _Network(embedding, (_PRINT_FRAMES, filterbank.BANDS), None)

    def activity(self, window: Mono) -> Activity:
        classes = self._segmentation.run(window[None]).argmax(axis=1)
        return np.asarray(_VOICES_OF_CLASS[classes])

    def voiceprint(self, samples: Mono) -> NDArray[np.float32]:
        bands = filterbank.log_mel(samples)
        bands = np.resize(bands, (_PRINT_FRAMES, filterbank.BANDS))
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


def _unusable(path: Path, cause: str) -> PermanentError:
    return PermanentError(
        "model_unavailable",
        f"{path.name} is damaged or is another network: {cause}. Replace it on the diarize "
        "workers, or remove it from their cache.",
    )
