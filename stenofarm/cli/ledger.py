"""Gives each recording the idempotency key of its job, and remembers which outputs are done."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from stenofarm.cli.options import Format
from stenofarm.errors import FarmError
from stenofarm.transcript.subtitles.limits import DEFAULT_LIMITS, CueLimits

# From a file's start, middle and end. Unpacked clips can agree in name, size and time.
SAMPLE_BYTES = 16 * 2**10
BUSY_SECONDS = 60


def digest(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]


def identify(path: Path) -> str:
    """Changes when the recording does, and costs the same however long it is."""
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        last = max(status.st_size - SAMPLE_BYTES, 0)
        samples = b"".join(os.pread(file.fileno(), SAMPLE_BYTES, at) for at in (0, last // 2, last))
    content = hashlib.sha256(samples).hexdigest()
    return digest(os.path.realpath(path), status.st_size, status.st_mtime_ns, content)


class Ledger:
    """`work` is a digest of a recording and its options. Only digests are stored."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value TEXT)")

    def key(self, work: str) -> str:
        return f"transcribe-{self._get(work) or work}"

    def renew(self, works: Iterable[str]) -> None:
        """From now on these have new keys, so that no earlier job or output counts."""
        self._set((work, os.urandom(16).hex()) for work in works)

    def is_written(
        self, path: Path, work: str, format: Format, limits: CueLimits = DEFAULT_LIMITS
    ) -> bool:
        return path.is_file() and self._get(_name(path)) == self._output(work, format, limits)

    @contextmanager
    def writing(
        self, path: Path, work: str, format: Format, limits: CueLimits = DEFAULT_LIMITS
    ) -> Iterator[None]:
        # If we are killed halfway, the file is neither the old transcript nor the new.
        self._set([(_name(path), "")])
        yield
        self._set([(_name(path), self._output(work, format, limits))])

    def _output(self, work: str, format: Format, limits: CueLimits) -> str:
        # Without limits, this is what was noted before there were any.
        return digest(self.key(work), format, *limits.given().items())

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
        with closing(sqlite3.connect(path, timeout=BUSY_SECONDS)) as database:
            yield Ledger(database)
    except sqlite3.DatabaseError as error:
        message = f"Cannot use {path}: {error}. If you remove it, outputs are written anew."
        raise FarmError("bad_state", message) from error


def _name(output: Path) -> str:
    return digest("output", os.path.realpath(output))
