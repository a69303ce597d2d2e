"""Finds the two networks' files: in the operator's folder, or in a cache that is filled once."""

from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
import huggingface_hub as hub

from stenofarm.errors import PermanentError

SEGMENTATION, EMBEDDING = "segmentation.onnx", "embedding.onnx"
SEGMENTATION_REPOSITORY = "onnx-community/pyannote-segmentation-3.0"
# The misspelling is the release's own.
EMBEDDING_URL = (
    "https://github.com/k2-fsa/sherpa-onnx/releases/download/speaker-recongition-models/"
    "3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx"
)
_TIMEOUT_SECONDS = 20


def in_folder(folder: Path) -> tuple[Path, Path]:
    for name in (SEGMENTATION, EMBEDDING):
        if not (folder / name).is_file():
            raise PermanentError(
                "model_unavailable",
                f"The folder that STENOFARM_SPEAKER_MODELS names has no {name}. Put it there on "
                "the diarize workers, or unset that to have it downloaded.",
            )
    return folder / SEGMENTATION, folder / EMBEDDING


def cached(cache: Path, embedding_url: str = EMBEDDING_URL) -> tuple[Path, Path]:
    """Give both files, without touching the network if the cache has them."""
    return cached_segmentation(cache), _cached(cache / EMBEDDING, embedding_url)


def cached_segmentation(cache: Path) -> Path:
    return _cached(cache / SEGMENTATION, None)


def _cached(path: Path, url: str | None) -> Path:
    if path.is_file():
        return path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Another worker may be doing the same, and neither may leave half a file.
        with TemporaryDirectory(dir=path.parent) as scratch:
            (_from_url(url, Path(scratch)) if url else _from_hub(Path(scratch))).replace(path)
    except Exception as error:  # Xet transfers and proxies fail with nothing narrower.
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise PermanentError(
            "model_unavailable",
            f"{url or SEGMENTATION_REPOSITORY} could not be downloaded: {cause}. Check the diarize "
            "worker's network and its STENOFARM_CACHE_DIR, or set STENOFARM_SPEAKER_MODELS to a "
            f"folder with {SEGMENTATION} and {EMBEDDING}.",
        ) from error
    return path


def _from_hub(scratch: Path) -> Path:
    return Path(hub.hf_hub_download(SEGMENTATION_REPOSITORY, "onnx/model.onnx", local_dir=scratch))


def _from_url(url: str, scratch: Path) -> Path:
    path = scratch / "download"
    with httpx2.stream("GET", url, follow_redirects=True, timeout=_TIMEOUT_SECONDS) as reply:
        if reply.status_code != httpx2.codes.OK:
            raise OSError(f"the answer was {reply.status_code}")
        if reply.headers.get("Content-Type", "").startswith("text/"):
            raise OSError("the answer was a page, perhaps a proxy's")
        with path.open("wb") as file:
            file.writelines(reply.iter_bytes())
    return path
