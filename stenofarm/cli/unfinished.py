"""The folder that a run of several recordings keeps until it ends, for the next run to take up."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from stenofarm.cli.progress import printable, say

# A run that nobody takes up holds copies of its recordings.
KEEP_DAYS = 30
_DISCARDED = ".discarded"


@contextmanager
def state_folder() -> Iterator[Path]:
    """The user's own, or a temporary one where there is no home to write in."""
    try:
        base = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
        folder = base.absolute() / "stenofarm"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError) as error:
        say(printable(f"warning: This run cannot be remembered ({error}). Set XDG_STATE_HOME."))
    else:
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="stenofarm-") as temporary:
        yield Path(temporary)


@dataclass
class Unfinished:
    path: Path
    lock: int
    # Whether the folder holds work that the next run could use.
    keep: bool

    @property
    def farm(self) -> Path:
        return self.path / "farm"

    def token(self) -> str:
        """The same for every try at this run, and for no other run."""
        file = self.path / "token"
        if not (file.exists() and file.stat().st_size):
            file.write_text(os.urandom(16).hex())
        return file.read_text()


@contextmanager
def unfinished(state: Path, name: str, afresh: bool) -> Iterator[Unfinished]:
    path = state / "runs" / name
    lock = _occupy(path)
    if afresh:
        _discard(path)
        os.close(lock)
        lock = _occupy(path)
    run = Unfinished(path, lock, keep=any(path.iterdir()))
    try:
        os.utime(path)
        _sweep(path.parent)
        yield run
    finally:
        if not run.keep:
            _discard(path)
        os.close(lock)


def _occupy(path: Path) -> int:
    while True:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            lock = os.open(path, os.O_RDONLY)
            if not _try_lock(lock):
                say("Waiting for an earlier run of these recordings to stop.")
                fcntl.flock(lock, fcntl.LOCK_EX)
            # The run that we waited for may have ended, and removed the folder.
            if path.exists() and os.path.samestat(os.fstat(lock), path.stat()):
                return lock
            os.close(lock)


def _try_lock(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _discard(path: Path) -> None:
    """Renamed first, so that no run takes up half a farm."""
    shutil.rmtree(path.rename(path.with_name(os.urandom(8).hex() + _DISCARDED)), ignore_errors=True)


def _sweep(runs: Path) -> None:
    too_old = time.time() - KEEP_DAYS * 24 * 3600
    for path in runs.iterdir():
        with suppress(OSError):
            if path.suffix == _DISCARDED or path.stat().st_mtime < too_old:
                lock = os.open(path, os.O_RDONLY)
                try:
                    if _try_lock(lock):
                        _discard(path)
                finally:
                    os.close(lock)
