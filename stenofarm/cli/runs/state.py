"""What a run of several recordings stores, so that a later run can resume it.

`ledger.sqlite` holds the recordings' idempotency keys and which outputs are written. `runs/` has a
folder for each unfinished run, with its local farm's data, unless the recordings must not be kept.
Digests are stored, so a change to their inputs makes every user's next run transcribe everything
again.
"""

import fcntl
import hashlib
import json
import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from stenofarm.cli.formats import limits_for
from stenofarm.cli.terminal import print_stderr, printable
from stenofarm.errors import FarmError
from stenofarm.timebase import DAY_SECONDS
from stenofarm.transcript.export.subtitles.limits import DEFAULT_LIMITS, CueLimits

# Hashed at a file's start, middle and end. Unpacked clips can agree in name, size and mtime.
SAMPLE_BYTES = 16 * 2**10
BUSY_TIMEOUT_SECONDS = 60


# An abandoned run's folder holds copies of its recordings, so it expires.
KEEP_DAYS = 30
_DISCARDED = ".discarded"
_EPHEMERAL_FARM = "ephemeral-farm"


@contextmanager
def state_folder() -> Iterator[Path]:
    """Yield the user's XDG state folder, or a temporary one if that cannot be written."""
    try:
        base = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
        folder = base.absolute() / "stenofarm"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError) as error:
        print_stderr(
            printable(f"warning: This run cannot be remembered ({error}). Set XDG_STATE_HOME.")
        )
    else:
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="stenofarm-") as temporary:
        yield Path(temporary)


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def file_fingerprint(path: Path) -> str:
    """Return a digest that changes with the file, at a cost independent of its size."""
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        content = _hash_samples(file, status.st_size)
    return digest(os.path.realpath(path), status.st_size, status.st_mtime_ns, content)


def _hash_samples(file: IO[bytes], size: int) -> str:
    last = max(size - SAMPLE_BYTES, 0)
    samples = (os.pread(file.fileno(), SAMPLE_BYTES, offset) for offset in (0, last // 2, last))
    return hashlib.sha256(b"".join(samples)).hexdigest()


class Ledger:
    """Idempotency keys and written outputs, by `fingerprint`.

    A fingerprint is a digest of a recording and its options. Only digests are stored.
    """

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value TEXT)")

    def idempotency_key(self, fingerprint: str) -> str:
        return f"transcribe-{self._get(fingerprint) or fingerprint}"

    def rotate_keys(self, fingerprints: Iterable[str]) -> None:
        """Replace these idempotency keys, so that no earlier job or output is reused."""
        self._set((fingerprint, os.urandom(16).hex()) for fingerprint in fingerprints)

    def is_written(
        self, path: Path, fingerprint: str, format: str, limits: CueLimits = DEFAULT_LIMITS
    ) -> bool:
        return path.is_file() and self._get(_output_name(path)) == self._output_digest(
            fingerprint, format, limits
        )

    def has_output(self, path: Path) -> bool:
        """Return whether a run wrote to `path`, with whatever options."""
        return path.is_file() and self._get(_output_name(path)) is not None

    @contextmanager
    def recording_output(
        self, path: Path, fingerprint: str, format: str, limits: CueLimits = DEFAULT_LIMITS
    ) -> Iterator[None]:
        """Mark `path` as written, if the block succeeds."""
        # Clear the entry first: after a kill, the file may be neither the old transcript nor the
        # new.
        self._set([(_output_name(path), "")])
        yield
        self._set([(_output_name(path), self._output_digest(fingerprint, format, limits))])

    def add_masked_copy(self, file: IO[bytes]) -> None:
        """Remember masked audio by its content, so that no later run takes it for a recording."""
        self._set([(_masked_copy_name(file), "saved")])

    def is_masked_copy(self, file: IO[bytes]) -> bool:
        return self._get(_masked_copy_name(file)) is not None

    def _output_digest(self, fingerprint: str, format: str, limits: CueLimits) -> str:
        given = limits_for(format, limits).given()
        return digest(self.idempotency_key(fingerprint), format, *given.items())

    def _get(self, name: str) -> str | None:
        row = self._database.execute("SELECT value FROM notes WHERE name = ?", [name]).fetchone()
        return row[0] if row else None

    def _set(self, notes: Iterable[tuple[str, str]]) -> None:
        with self._database:
            self._database.executemany("REPLACE INTO notes VALUES (?, ?)", notes)


@contextmanager
def open_ledger(state: Path) -> Iterator[Ledger]:
    path = state / "ledger.sqlite"
    try:
        with closing(sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS)) as database:
            yield Ledger(database)
    except sqlite3.DatabaseError as error:
        message = f"Cannot use {path}: {error}. If you remove it, outputs are written anew."
        raise FarmError("bad_state", message) from error


def _output_name(output: Path) -> str:
    return digest("output", os.path.realpath(output))


def _masked_copy_name(file: IO[bytes]) -> str:
    size = os.fstat(file.fileno()).st_size
    return digest("masked copy", size, _hash_samples(file, size))


@dataclass
class RunFolder:
    path: Path
    # A descriptor that holds the folder's flock. A local farm inherits it.
    lock: int
    # Whether the folder holds work that the next run could use.
    keep: bool

    @property
    def farm(self) -> Path:
        return self.path / "farm"

    @property
    def ephemeral_farm(self) -> Path:
        """For a farm whose recordings must not outlast the run, even if `keep` is set.

        After a kill, the next run that opens any run's folder deletes it.
        """
        return self.path / _EPHEMERAL_FARM

    def token(self) -> str:
        """Return a random id that is the same for every attempt at this run."""
        file = self.path / "token"
        if not (file.exists() and file.stat().st_size):
            file.write_text(os.urandom(16).hex())
        return file.read_text()


@contextmanager
def open_run_folder(state: Path, name: str, fresh: bool) -> Iterator[RunFolder]:
    """Lock a run's folder, and delete it afterwards unless `keep` is set. `fresh` empties it."""
    path = state / "runs" / name
    lock = _lock_folder(path)
    if fresh:
        _discard(path)
        os.close(lock)
        lock = _lock_folder(path)
    run = RunFolder(path, lock, keep=any(path.iterdir()))
    try:
        os.utime(path)
        _discard_ephemeral_farm(path)
        _remove_abandoned(path.parent)
        yield run
    finally:
        _discard_ephemeral_farm(path)
        if not run.keep:
            _discard(path)
        os.close(lock)


def has_run_folder(state: Path, name: str) -> bool:
    return (state / "runs" / name).is_dir()


def _lock_folder(path: Path) -> int:
    """Create and lock the folder, waiting for any holder. Return the lock's descriptor."""
    while True:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            lock = os.open(path, os.O_RDONLY)
            if not _try_lock(lock):
                print_stderr("Waiting for an earlier run of these recordings to stop.")
                fcntl.flock(lock, fcntl.LOCK_EX)
            # The run that we waited for may have removed the folder.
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
    """Delete a run's folder. It is renamed first, so that no run resumes half a farm."""
    shutil.rmtree(path.rename(path.with_name(os.urandom(8).hex() + _DISCARDED)), ignore_errors=True)


def _discard_ephemeral_farm(run: Path) -> None:
    shutil.rmtree(run / _EPHEMERAL_FARM, ignore_errors=True)


def _remove_abandoned(runs: Path) -> None:
    """Delete the expired folders, and the ephemeral farms, that no run holds."""
    cutoff = time.time() - KEEP_DAYS * DAY_SECONDS
    for path in runs.iterdir():
        with suppress(OSError):
            is_expired = path.suffix == _DISCARDED or path.stat().st_mtime < cutoff
            if is_expired or (path / _EPHEMERAL_FARM).exists():
                lock = os.open(path, os.O_RDONLY)
                try:
                    if _try_lock(lock):
                        (_discard if is_expired else _discard_ephemeral_farm)(path)
                finally:
                    os.close(lock)
