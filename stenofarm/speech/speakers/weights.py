"""Finds the two networks' files: in the operator's folder, or on the Hugging Face hub."""

from pathlib import Path
from typing import NamedTuple

import huggingface_hub as hub

from stenofarm.errors import PermanentError, first_line


class Weights(NamedTuple):
    name_in_folder: str
    repository: str
    name_on_hub: str


SEGMENTATION = Weights(
    "segmentation.onnx", "onnx-community/pyannote-segmentation-3.0", "onnx/model.onnx"
)
# sherpa-onnx's export, in its maintainer's repository.
EMBEDDING = Weights(
    "embedding.onnx",
    "csukuangfj/speaker-embedding-models",
    "3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx",
)


def locate(weights: Weights, folder: Path | None) -> Path:
    if folder is None:
        return _from_hub(weights)
    if not (path := folder.expanduser() / weights.name_in_folder).is_file():
        raise PermanentError(
            "model_unavailable",
            f"The folder that STENOFARM_SPEAKER_MODELS names has no {path.name}. Put it there on "
            "the diarize workers, or unset that to have it downloaded.",
        )
    return path


def _from_hub(weights: Weights) -> Path:
    """This does not touch the network if the hub's cache has the file."""
    try:
        cached = hub.try_to_load_from_cache(weights.repository, weights.name_on_hub)
        if isinstance(cached, str):
            return Path(cached)
        return Path(hub.hf_hub_download(weights.repository, weights.name_on_hub))
    except Exception as error:  # Xet transfers and proxies fail with nothing narrower.
        cause = first_line(error)
        raise PermanentError(
            "model_unavailable",
            f"{weights.repository} could not be downloaded: {cause}. Check the diarize worker's "
            "network and its free disk, set HF_ENDPOINT to a mirror, or set "
            f"STENOFARM_SPEAKER_MODELS to a folder with {SEGMENTATION.name_in_folder} and "
            f"{EMBEDDING.name_in_folder}.",
        ) from error
