"""Expands a command's arguments into recordings, and maps those to output files.

In a folder, recordings are found by their suffix, or else by sniffing their content.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from stat import S_ISREG
from urllib.parse import unquote

from stenofarm.audio.file_types import MEDIA_SUFFIXES, SIDECAR_SUFFIXES, holds_audio, is_visible
from stenofarm.cli.runs.state import open_ledger, state_folder
from stenofarm.cli.terminal import print_stderr, printable
from stenofarm.client.jobs import is_url
from stenofarm.errors import FarmError
from stenofarm.schemas.request import is_bucket_url
from stenofarm.services.urls import masked

_MAX_LISTED_PATHS = 10
# Before the suffix of the masked audio that is saved beside a transcript.
_MASKED_INFIX = ".redacted"


@dataclass(frozen=True)
class InputSource:
    location: str | Path
    # Its path below the folder that was named, or else its own name.
    name: Path


def find_sources(arguments: Sequence[str], is_raw: bool = False) -> list[InputSource]:
    """Expand files, folders and URLs, without duplicates. `is_raw` means headerless audio."""
    found = (source for argument in arguments for source in _expand(argument, is_raw))
    return list({source.location: source for source in found}.values())


def destinations(
    sources: Sequence[InputSource], folder: Path, suffixes: Sequence[str]
) -> list[list[Path]]:
    """Return a distinct file for each source and suffix.

    Sources whose names differ only in their own suffix keep it.
    """
    stems = Counter(source.name.with_suffix("") for source in sources)
    planned: list[list[Path]] = []
    taken: set[Path] = set()
    for source in sources:
        stem = source.name.with_suffix("")
        name = source.name if stems[stem] > 1 else stem
        paths, copy = [folder / f"{name}{suffix}" for suffix in suffixes], 1
        while not taken.isdisjoint(paths):
            copy += 1
            paths = [folder / f"{name}-{copy}{suffix}" for suffix in suffixes]
        taken.update(paths)
        planned.append(paths)
    return planned


def masked_audio_path(stem: Path, format: str) -> Path:
    """`stem` is the transcript's path without its suffix."""
    return stem.with_name(f"{stem.name}{_MASKED_INFIX}.{format}")


def is_masked_copy(path: Path) -> bool:
    """Return whether `--save-audio` wrote this file. A user's own may have the same name."""
    if not path.stem.endswith(_MASKED_INFIX):
        return False
    with path.open("rb") as file, state_folder() as state, open_ledger(state) as ledger:
        return ledger.is_masked_copy(file)


def check_destination(path: Path, recording: str | Path | None = None) -> None:
    """Refuse an output that is unwritable or is the recording, before any work is done."""
    existing = next(
        candidate for candidate in (path, *path.absolute().parents) if candidate.exists()
    )
    if existing == path and isinstance(recording, Path) and path.samefile(recording):
        raise FarmError("bad_output", f"{path} is the recording itself. Give another -o.")
    if existing.is_dir() == (existing == path) or not os.access(existing, os.W_OK):
        raise FarmError("bad_output", f"Cannot write {path}. Give another -o.")


def _expand(argument: str, is_raw: bool) -> Iterator[InputSource]:
    path = Path(argument)
    if is_bucket_url(argument):
        if argument.endswith("/") or "/" not in argument.partition("//")[2]:
            message = (
                f"{argument} is a bucket or a prefix, whose transcripts go to a bucket. Run "
                "`stenofarm transcribe` with -o s3://bucket/prefix, or name each recording."
            )
            raise FarmError("invalid_option", message)
        from stenofarm.services.sources import bucket_and_key

        # Validate it now, so that a typo does not cost the start of a farm.
        bucket_and_key(argument)
    if is_url(argument):
        before_query = re.split("[?#]", masked(argument))[0]
        name = PurePosixPath(unquote(before_query)).name.strip(".").replace("\0", "")
        yield InputSource(argument, Path(name or "recording"))
    elif path.is_dir():
        files = _scan_folder(path, is_raw)
        if not files:
            message = f"{argument} holds no audio or video files. Name the files themselves."
            raise FarmError("no_recording", message)
        yield from (InputSource(file, file.relative_to(path)) for file in files)
    elif path.is_file():
        yield InputSource(path, Path(path.name))
    else:
        cause = "is not a regular file" if path.exists() else "does not exist"
        message = f"{masked(argument)} {cause}. Give a file, folder or URL."
        raise FarmError("no_recording", message)


def _scan_folder(folder: Path, is_raw: bool) -> list[Path]:
    """Return the recordings below `folder`, and warn of skipped paths that may hold one.

    `is_raw` means that the audio has no header, so its content cannot be sniffed.
    """
    found: list[Path] = []
    masked_copies = 0
    # Grouped by reason and suffix, so that many files of one kind do not hide another.
    skipped: defaultdict[tuple[str, str], list[Path]] = defaultdict(list)

    def skip_unreadable(error: OSError, path: Path | None = None) -> None:
        skipped[f"It cannot be read ({error.strerror}).", ""].append(path or Path(error.filename))

    for parent, folders, files in os.walk(folder, onerror=skip_unreadable):
        folders[:] = filter(is_visible, folders)
        for link in filter(Path.is_symlink, (Path(parent, name) for name in folders)):
            skipped["Links to folders are not followed.", ""].append(link)
        for path in (Path(parent, name) for name in files if is_visible(name)):
            suffix = path.suffix.lower()
            try:
                if suffix in SIDECAR_SUFFIXES or not S_ISREG(path.stat().st_mode):
                    continue
                if is_masked_copy(path):
                    masked_copies += 1
                elif suffix in MEDIA_SUFFIXES or _holds_audio(path, is_raw):
                    found.append(path)
            except FarmError as error:
                if error.code == "bad_state":
                    raise
                skipped[error.message, suffix].append(path)
            except OSError as error:
                skip_unreadable(error, path)
    for (reason, _), paths in sorted(skipped.items()):
        print_stderr(printable(f"warning: skipped {_format_paths(paths)}: {reason}"))
    if masked_copies:
        print_stderr(f"Skipped the masked audio that earlier runs saved: {masked_copies}.")
    return sorted(found)


def _holds_audio(path: Path, is_raw: bool) -> bool:
    with path.open("rb") as file:
        return holds_audio(file, is_raw)


def _format_paths(paths: list[Path]) -> str:
    names = ", ".join(map(str, sorted(paths)[:_MAX_LISTED_PATHS]))
    more = len(paths) - _MAX_LISTED_PATHS
    return f"{names} and {more} more" if more > 0 else names
