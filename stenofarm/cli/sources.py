"""From the arguments of `transcribe` to recordings, and to the files that their results go in."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from stenofarm.client import is_url
from stenofarm.errors import PermanentError

# Only for choosing among the files of a folder. A file that is named may be of any kind.
MEDIA_SUFFIXES = frozenset(
    f".{suffix}"
    for suffixes in (
        "aac ac3 aif aifc aiff amr ape au caf dss dts eac3 flac gsm m4a m4b mka mp2 mp3 mpga",
        "oga ogg opus ra sph spx voc w64 wav weba wma wv",
        "3g2 3gp asf avi flv m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv rm ts vob webm wmv",
    )
    for suffix in suffixes.split()
)


@dataclass(frozen=True)
class Source:
    location: str | Path
    # Its path below the folder that was named, or else its own name.
    name: Path


def find_sources(arguments: Sequence[str]) -> list[Source]:
    found = (source for argument in arguments for source in _expand(argument))
    return list({source.location: source for source in found}.values())


def _expand(argument: str) -> Iterator[Source]:
    path = Path(argument)
    if is_url(argument):
        before_query = re.split("[?#]", argument)[0]
        name = PurePosixPath(unquote(before_query)).name.strip(".").replace("\0", "")
        yield Source(argument, Path(name or "recording"))
    elif path.is_dir():
        files = sorted(file for file in path.rglob("*") if _is_recording(file, path))
        if not files:
            message = f"{argument} holds no audio or video files. Name the files themselves."
            raise PermanentError("no_recording", message)
        yield from (Source(file, file.relative_to(path)) for file in files)
    elif path.is_file():
        yield Source(path, Path(path.name))
    else:
        cause = "is not a regular file" if path.exists() else "does not exist"
        raise PermanentError("no_recording", f"{argument} {cause}. Give a file, folder or URL.")


def _is_recording(file: Path, folder: Path) -> bool:
    hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
    return file.suffix.lower() in MEDIA_SUFFIXES and not hidden and file.is_file()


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


def check_destination(path: Path, source: Source) -> None:
    """Refuse before the work is done, not after."""
    existing = next(place for place in (path, *path.absolute().parents) if place.exists())
    if existing == path and isinstance(source.location, Path) and path.samefile(source.location):
        raise PermanentError("bad_output", f"{path} is the recording itself. Give another -o.")
    if existing.is_dir() == (existing == path) or not os.access(existing, os.W_OK):
        raise PermanentError("bad_output", f"Cannot write {path}. Give another -o.")
