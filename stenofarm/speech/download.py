"""Fetches a checkpoint from the Hugging Face hub into the hub's usual cache."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub.errors import (
    HFValidationError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from huggingface_hub.utils.tqdm import tqdm

from stenofarm.catalog.models import REVISIONS, repository_of
from stenofarm.errors import FarmError, first_line
from stenofarm.speech import checkpoints, registry

logger = logging.getLogger(__name__)

_MAIN = "main"
_HUB_TIMEOUT_SECONDS = 10

# Returns the class for a config.json, or raises `FarmError`. The second argument is for messages.
IdentifyCheckpoint = Callable[[Path, object], type[registry.Checkpoint]]


def fetch_checkpoint(
    model: str,
    on_download: Callable[[int, int], None] | None,
    identify: IdentifyCheckpoint = registry.checkpoint_type_for,
) -> Path:
    """Return the folder of a canonical name, without touching the network if the cache has it all.

    Other programs fill the same cache with the files that they need, so a snapshot that lacks a
    usual one is completed. While the hub is out of reach, any snapshot that loads will do.
    """
    name, _, named_revision = model.partition("@")
    repository = repository_of(name)
    revision = named_revision or REVISIONS.get(repository, _MAIN)
    cached = _complete_snapshot(repository, revision)
    if cached and _has_usual_files(cached, identify):
        return cached
    try:
        # A snapshot's folder is named after its commit, which the branch may since have left.
        return _download(repository, cached.name if cached else revision, on_download, identify)
    except FarmError:
        raise
    except Exception as error:  # Xet transfers and proxies fail with nothing narrower.
        refusal = _unavailable(repository, revision, error)
        if not (folder := cached or _complete_snapshot(repository, named_revision or _MAIN)):
            raise refusal from error
        logger.warning("Using the cached commit %s as it is. %s", folder.name, refusal.message)
        return folder


def _complete_snapshot(repository: str, revision: str) -> Path | None:
    try:
        config = hub.try_to_load_from_cache(repository, checkpoints.CONFIG, revision=revision)
    except (HFValidationError, OSError):
        return None
    if isinstance(config, str) and checkpoints.is_complete(folder := Path(config).parent):
        return folder
    return None


def _has_usual_files(folder: Path, identify: IdentifyCheckpoint) -> bool:
    usual = identify(folder / checkpoints.CONFIG, folder).usual_files
    return all(any((folder / name).is_file() for name in names) for names in usual)


def _unavailable(repository: str, revision: str, error: Exception) -> FarmError:
    if isinstance(error, RepositoryNotFoundError | HFValidationError):
        message = (
            f"The hub has no model {repository}, or it is private or gated. Check the name, or "
            "set HF_TOKEN on the workers to a token that may read it."
        )
    elif isinstance(error, RevisionNotFoundError):
        message = (
            f"The hub has no revision {revision} of {repository}. Name a commit, tag or branch "
            f"that it has, as in {repository}@{_MAIN}."
        )
    else:
        message = (
            f"{repository} could not be downloaded: {first_line(error)}. Check the name, the "
            "worker's network and its free disk, set HF_ENDPOINT to a mirror (some need "
            "HF_HUB_DISABLE_XET=1), or give the model as a folder."
        )
    return FarmError("model_unavailable", message)


def _download(
    repository: str,
    revision: str,
    on_download: Callable[[int, int], None] | None,
    identify: IdentifyCheckpoint,
) -> Path:
    api = hub.HfApi()
    # The listing takes no time limit, and a firewall that drops packets would hold it for minutes.
    api.model_info(repository, revision=revision, timeout=_HUB_TIMEOUT_SECONDS)
    sizes = {
        entry.path: entry.size
        for entry in api.list_repo_tree(repository, revision=revision)
        if isinstance(entry, hub.RepoFile)
    }

    def fetch(name: str, on_bytes: Callable[[int], None] = lambda count: None) -> Path:
        options: dict[str, Any] = {"revision": revision, "tqdm_class": _reporting_to(on_bytes)}
        path = Path(api.hf_hub_download(repository, name, **options))
        if path.stat().st_size != sizes[name]:
            logger.warning("The cached %s of %s is damaged. Downloading it again", name, repository)
            api.hf_hub_download(repository, name, force_download=True, **options)
        return path

    names = checkpoints.needed_files(sizes)
    if checkpoints.MODEL_CARD in sizes:
        # Before the weights, since a snapshot that has those counts as complete.
        names.insert(0, checkpoints.MODEL_CARD)
    if checkpoints.WEIGHTS_INDEX in names:
        names += checkpoints.shard_files(fetch(checkpoints.WEIGHTS_INDEX))
    if missing := [name for name in names if name not in sizes]:
        raise checkpoints.bad_checkpoint(repository, f"it has no {', '.join(missing)}")
    # Gigabytes of some other kind of model would be fetched for nothing.
    config = fetch(checkpoints.CONFIG)
    identify(config, repository)

    done, total = 0, sum(sizes[name] for name in names)

    def report(count: int) -> None:
        if on_download:
            on_download(min(done + count, total), total)

    for name in names:
        fetch(name, report)
        done += sizes[name]
        report(0)
    return config.parent


def _reporting_to(on_bytes: Callable[[int], None]) -> type[tqdm]:
    """Return a hidden progress bar, since the hub reports its progress in no other way."""

    class Bar(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **{**options, "disable": True})  # type: ignore[no-untyped-call]
            self._bytes: int = options.get("initial", 0)

        def update(self, n: float | None = 1) -> None:
            self._bytes += int(n or 0)
            on_bytes(self._bytes)

        def update_transfer(self, n: float | None = 1) -> None:
            """Without this method the hub counts the bytes again, on a second bar."""

        def set_transfer_postfix_str(self, *args: Any, **options: Any) -> None:
            """A Xet transfer calls this on any bar that has `update_transfer`."""

    return Bar
