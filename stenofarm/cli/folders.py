"""Finds the recordings in a folder, by their suffix or else by their content."""

import codecs
import os
from collections import defaultdict
from pathlib import Path
from stat import S_ISREG

from stenofarm.cli.progress import printable, say
from stenofarm.errors import FarmError


def _suffixes(*groups: str) -> frozenset[str]:
    return frozenset(f".{suffix}" for group in groups for suffix in group.split())


# These are sent unseen, so that a damaged one fails the run.
_MEDIA = _suffixes(
    "aac ac3 aif aifc aiff amr ape au caf dss dts eac3 flac gsm m4a m4b mka mp2 mp3 mpga",
    "3ga awb bwf oga ogg opus ra rf64 sph spx voc w64 wav weba wma wv",
    "3g2 3gp asf avi flv m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv rm ts vob webm wmv",
)
# What lies beside recordings, and is passed over without a word: texts, pictures and indexes.
_COMPANIONS = _suffixes(
    "ass csv cue json log lrc m3u m3u8 md nfo srt ssa tsv ttml txt vtt xml xmp",
    "doc docx htm html odp ods odt pdf ppt pptx rtf xls xlsx",
    "avif bmp gif heic ico jpeg jpg png svg thm tif tiff webp",
    "asd db ini lnk pek pk pkf reapeaks sfk sqlite",
)
# Besides those that begin with a dot. Windows, Linux and Synology keep these for themselves.
_HIDDEN = frozenset({"$RECYCLE.BIN", "System Volume Information", "lost+found", "@eaDir"})
_SNIFFED_BYTES = 4096
_NAMED_OF_A_KIND = 10
_NO_SOUND = "No audio was recognised. Name it to try it anyway, or give --encoding if it is raw."


def recordings_in(folder: Path, is_raw: bool) -> list[Path]:
    """Give the recordings below `folder`, and warn of whatever else may be or hold one.

    `is_raw` says that the audio has no header, so that its content cannot be recognised.
    """
    found: list[Path] = []
    # By the reason, and by suffix, so that many files of one kind do not hide another.
    skipped: defaultdict[tuple[str, str], list[Path]] = defaultdict(list)

    def unreadable(error: OSError, path: Path | None = None) -> None:
        skipped[f"It cannot be read ({error.strerror}).", ""].append(path or Path(error.filename))

    for parent, folders, files in os.walk(folder, onerror=unreadable):
        folders[:] = filter(_is_visible, folders)
        for link in filter(Path.is_symlink, (Path(parent, name) for name in folders)):
            skipped["Links to folders are not followed.", ""].append(link)
        for path in (Path(parent, name) for name in files if _is_visible(name)):
            suffix = path.suffix.lower()
            try:
                if suffix in _COMPANIONS or not S_ISREG(path.stat().st_mode):
                    continue
                if suffix in _MEDIA or _holds_audio(path, is_raw):
                    found.append(path)
            except FarmError as error:
                skipped[error.message, suffix].append(path)
            except OSError as error:
                unreadable(error, path)
    for (reason, _), paths in sorted(skipped.items()):
        say(printable(f"warning: skipped {_listed(paths)}: {reason}"))
    return sorted(found)


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in _HIDDEN


def _holds_audio(path: Path, is_raw: bool) -> bool:
    """Give False for text. Raise for any other file that is not known to hold readable audio."""
    from stenofarm.audio.decode.demux import refuse_by_signature

    with path.open("rb") as file:
        head = file.read(_SNIFFED_BYTES)
    if _is_text(head):
        return False
    refuse_by_signature(head)
    if not (is_raw or _has_sound(path)):
        raise FarmError("not_media", _NO_SOUND)
    return True


def _is_text(head: bytes) -> bool:
    """Or empty. Raw silence can be valid UTF-8, but it has NULs, or else no white space."""
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return False
    return "\0" not in text and (len(head) < _SNIFFED_BYTES or len(text.split()) > 1)


def _has_sound(path: Path) -> bool:
    from stenofarm.audio.decode.demux import open_container, own_format
    from stenofarm.audio.decode.io import Cursor, Source

    with path.open("rb") as file, (source := Source(file)).checked():
        # FFmpeg alone finds audio in many a file that has none.
        if own_format(Cursor(source)) is None:
            return False
        with open_container(Cursor(source)) as container:
            return bool(container.streams.audio)


def _listed(paths: list[Path]) -> str:
    names = ", ".join(map(str, sorted(paths)[:_NAMED_OF_A_KIND]))
    more = len(paths) - _NAMED_OF_A_KIND
    return f"{names} and {more} more" if more > 0 else names
