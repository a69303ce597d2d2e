"""Names for what is remembered about files, which change when the files do."""

import hashlib
from collections.abc import Iterable
from pathlib import Path


def stamps(files: Iterable[Path]) -> list[tuple[str, int, int]]:
    return [(str(f), f.stat().st_size, f.stat().st_mtime_ns) for f in files if f.is_file()]


def digest(facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
