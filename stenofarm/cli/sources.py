"""From the arguments of `transcribe` to recordings, and to the files that their results go in."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from stenofarm.cli.folders import recordings_in
from stenofarm.client import is_url
from stenofarm.errors import FarmError
from stenofarm.services.urls import masked


@dataclass(frozen=True)
class Source:
    location: str | Path
    # Its path below the folder that was named, or else its own name.
    name: Path


def find_sources(arguments: Sequence[str], is_raw: bool = False) -> list[Source]:
    """`is_raw` says that the recordings have no header."""
    found = (source for argument in arguments for source in _expand(argument, is_raw))
    return list({source.location: source for source in found}.values())


def _expand(argument: str, is_raw: bool) -> Iterator[Source]:
    path = Path(argument)
    if argument.lower().startswith("s3://"):
        from stenofarm.services.sources import bucket_and_key

        # A prefix, or any other mistake in it, should not cost the start of a farm.
        bucket_and_key(argument)
    if is_url(argument):
        before_query = re.split("[?#]", masked(argument))[0]
        name = PurePosixPath(unquote(before_query)).name.strip(".").replace("\0", "")
        yield Source(argument, Path(name or "recording"))
    elif path.is_dir():
        files = recordings_in(path, is_raw)
        if not files:
            message = f"{argument} holds no audio or video files. Name the files themselves."
            raise FarmError("no_recording", message)
        yield from (Source(file, file.relative_to(path)) for file in files)
    elif path.is_file():
        yield Source(path, Path(path.name))
    else:
        cause = "is not a regular file" if path.exists() else "does not exist"
        message = f"{masked(argument)} {cause}. Give a file, folder or URL."
        raise FarmError("no_recording", message)


def destinations(sources: Sequence[Source], folder: Path, suffix: str) -> list[Path]:
    """A file for each source. Recordings that differ only in their suffix keep it."""
    stems = Counter(source.name.with_suffix("") for source in sources)
    paths: dict[Path, None] = {}
    for source in sources:
        stem = source.name.with_suffix("")
        name = source.name if stems[stem] > 1 else stem
        path, copy = folder / f"{name}{suffix}", 1
        while path in paths:
            copy += 1
            path = folder / f"{name}-{copy}{suffix}"
        paths[path] = None
    return list(paths)


def check_destination(path: Path, recording: str | Path | None = None) -> None:
    """Refuse before the work is done, not after."""
    existing = next(place for place in (path, *path.absolute().parents) if place.exists())
    if existing == path and isinstance(recording, Path) and path.samefile(recording):
        raise FarmError("bad_output", f"{path} is the recording itself. Give another -o.")
    if existing.is_dir() == (existing == path) or not os.access(existing, os.W_OK):
        raise FarmError("bad_output", f"Cannot write {path}. Give another -o.")
