"""Fetches a checkpoint from the Hugging Face hub into the hub's usual cache."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError
from huggingface_hub.utils.tqdm import tqdm

from stenofarm.errors import PermanentError, first_line
from stenofarm.speech import checkpoint


def fetch_checkpoint(repository: str, on_download: Callable[[int, int], None] | None) -> Path:
    """Give the checkpoint's folder, without touching the network if the cache has all of it."""
    try:
        config = hub.try_to_load_from_cache(repository, checkpoint.CONFIG)
        if isinstance(config, str) and not checkpoint.missing_files(Path(config).parent):
            return Path(config).parent
        return _download(repository, on_download or (lambda done, total: None))
    except (RepositoryNotFoundError, HFValidationError) as error:
        raise PermanentError(
            "model_unavailable",
            f"The hub has no model {repository}, or it is private or gated. Check the name, or "
            "set HF_TOKEN on the workers to a token that may read it.",
        ) from error
    except PermanentError:
        raise
    except Exception as error:  # Xet transfers and proxies fail with nothing narrower.
        cause = first_line(error)
        raise PermanentError(
            "model_unavailable",
            f"{repository} could not be downloaded: {cause}. Check the name, the worker's network "
            "and its free disk, set HF_ENDPOINT to a mirror (some need HF_HUB_DISABLE_XET=1), or "
            "give the model as a folder.",
        ) from error


def _download(repository: str, on_download: Callable[[int, int], None]) -> Path:
    api = hub.HfApi()
    sizes = {
        entry.path: entry.size
        for entry in api.list_repo_tree(repository)
        if isinstance(entry, hub.RepoFile)
    }

    def fetch(name: str, on_bytes: Callable[[int], None] = lambda count: None) -> Path:
        return Path(api.hf_hub_download(repository, name, tqdm_class=_reporting_to(on_bytes)))

    names = checkpoint.needed_files(sizes)
    if checkpoint.WEIGHTS_INDEX in names:
        names += checkpoint.shard_files(fetch(checkpoint.WEIGHTS_INDEX))
    if missing := [name for name in names if name not in sizes]:
        raise checkpoint.bad_checkpoint(repository, f"it has no {', '.join(missing)}")
    # Gigabytes of some other kind of model would be fetched for nothing.
    config = fetch(checkpoint.CONFIG)
    checkpoint.kind_of(config, repository)

    done, total = 0, sum(sizes[name] for name in names)

    def report(count: int) -> None:
        on_download(min(done + count, total), total)

    for name in names:
        fetch(name, report)
        done += sizes[name]
        report(0)
    return config.parent


def _reporting_to(on_bytes: Callable[[int], None]) -> type[tqdm]:
    """The hub tells of its progress only through a progress bar, so give it an unseen one."""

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
