"""Where the Rust engine keeps a checkpoint's weights once it has quantised them."""

import shutil
from pathlib import Path

from stenofarm import _engine
from stenofarm.speech.checkpoints import digest, stamps, used_files


def packed_folder(cache: Path, checkpoint: Path) -> Path | None:
    """One for these very files and this build, in place of any that the checkpoint had before.

    Give None if `cache` cannot be written.
    """
    try:
        files = [Path(_engine.__file__), *used_files(checkpoint)]
        folder = cache / digest(str(checkpoint)) / digest(stamps(files))
        folder.mkdir(parents=True, exist_ok=True)
        for outdated in set(folder.parent.iterdir()) - {folder}:
            shutil.rmtree(outdated, ignore_errors=True)
    except OSError:
        return None
    return folder
