"""Finds the two networks' files: in the operator's folder, or on the Hugging Face hub."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import huggingface_hub as hub

from stenofarm.errors import PermanentError, first_line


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
        raise PermanentError(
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


def _unavailable(weights: Weights, cause: str) -> PermanentError:
    return PermanentError(
        "model_unavailable",
        f"{weights.repository} could not be downloaded: {cause}. Check the diarize worker's "
        "network and its free disk, set HF_ENDPOINT to a mirror, or set "
        f"STENOFARM_SPEAKER_MODELS to a folder with {SEGMENTATION.name_in_folder} and "
        f"{EMBEDDING.name_in_folder}.",
    )
