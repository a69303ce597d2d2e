"""Expands a command's arguments into recordings, and maps those to output files.

In a folder, recordings are found by their suffix, or else by sniffing their content.
"""

import codecs
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from stat import S_ISREG
from urllib.parse import unquote

from stenofarm.cli.runs.state import open_ledger, state_folder
from stenofarm.cli.terminal import print_stderr, printable
from stenofarm.client.jobs import is_url
from stenofarm.errors import FarmError
from stenofarm.schemas.request import is_bucket_url
from stenofarm.services.urls import masked

# Skipped like dot files. Windows, Linux and Synology create these.
_SYSTEM_FOLDERS = frozenset({"$RECYCLE.BIN", "System Volume Information", "lost+found", "@eaDir"})
_SNIFFED_BYTES = 4096
_MAX_LISTED_PATHS = 10
# Before the suffix of the masked audio that is saved beside a transcript.
_MASKED_INFIX = ".redacted"
_NO_AUDIO_MESSAGE = (
    "No audio was recognised. Name it to try it anyway, or give --encoding if it is raw."
)


def _suffixes(*groups: str) -> frozenset[str]:
    return frozenset(f".{suffix}" for group in groups for suffix in group.split())


# Submitted without sniffing, so that a damaged one fails the run.
_MEDIA_SUFFIXES = _suffixes(
    "aac ac3 aif aifc aiff amr ape au caf dss dts eac3 flac gsm m4a m4b mka mp2 mp3 mpga",
    "3ga awb bwf oga ogg opus ra rf64 sph spx voc w64 wav weba wma wv",
    "3g2 3gp asf avi flv m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv rm ts vob webm wmv",
)
# Text, pictures and indexes that lie beside recordings. They are skipped silently.
_SIDECAR_SUFFIXES = _suffixes(
    "ass csv cue json log lrc m3u m3u8 md nfo rttm srt ssa tsv ttml txt vtt xml xmp",
    "doc docx htm html odp ods odt pdf ppt pptx rtf xls xlsx",
    "avif bmp gif heic ico jpeg jpg png svg thm tif tiff webp",
    "asd db ini lnk pek pk pkf reapeaks sfk sqlite",
)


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
        folders[:] = filter(_is_visible, folders)
        for link in filter(Path.is_symlink, (Path(parent, name) for name in folders)):
            skipped["Links to folders are not followed.", ""].append(link)
        for path in (Path(parent, name) for name in files if _is_visible(name)):
            suffix = path.suffix.lower()
            try:
                if suffix in _SIDECAR_SUFFIXES or not S_ISREG(path.stat().st_mode):
                    continue
                if is_masked_copy(path):
                    masked_copies += 1
                elif suffix in _MEDIA_SUFFIXES or _holds_audio(path, is_raw):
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


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in _SYSTEM_FOLDERS


def _holds_audio(path: Path, is_raw: bool) -> bool:
    """Return False for text. Raise for any other file not known to hold readable audio."""
    from stenofarm.audio.decode.demux import refuse_unsupported

    with path.open("rb") as file:
        head = file.read(_SNIFFED_BYTES)
    if _is_text(head):
        return False
    refuse_unsupported(head)
    if not (is_raw or _has_audio_stream(path)):
        raise FarmError("not_media", _NO_AUDIO_MESSAGE)
    return True


def _is_text(head: bytes) -> bool:
    """Return whether a file is text, or empty.

    Raw silence can be valid UTF-8, but it has NULs, or else no white space.
    """
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return False
    return "\0" not in text and (len(head) < _SNIFFED_BYTES or len(text.split()) > 1)


def _has_audio_stream(path: Path) -> bool:
    from stenofarm.audio.decode.demux import detect_format, open_container
    from stenofarm.audio.decode.io import FileCursor, SharedFile

    with path.open("rb") as file, (source := SharedFile(file)).checked():
        # FFmpeg's probing alone finds audio in many files that have none.
        if detect_format(FileCursor(source)) is None:
            return False
        with open_container(FileCursor(source)) as container:
            return bool(container.streams.audio)


def _format_paths(paths: list[Path]) -> str:
    names = ", ".join(map(str, sorted(paths)[:_MAX_LISTED_PATHS]))
    more = len(paths) - _MAX_LISTED_PATHS
    return f"{names} and {more} more" if more > 0 else names
