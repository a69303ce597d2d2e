"""Tells recordings from the other files of a folder or a bucket: by name, or else by content."""

import codecs
from typing import BinaryIO

from stenofarm.errors import FarmError

# Skipped like dot files. Windows, Linux and Synology create these.
_SYSTEM_FOLDERS = frozenset({"$RECYCLE.BIN", "System Volume Information", "lost+found", "@eaDir"})
_SNIFFED_BYTES = 4096
_NO_AUDIO_MESSAGE = (
    "No audio was recognised. Name it to try it anyway, or give --encoding if it is raw."
)


def _suffixes(*groups: str) -> frozenset[str]:
    return frozenset(f".{suffix}" for group in groups for suffix in group.split())


# Submitted without sniffing, so that a damaged one is reported as a failure.
MEDIA_SUFFIXES = _suffixes(
    "aac ac3 aif aifc aiff amr ape au caf dss dts eac3 flac gsm m4a m4b mka mp2 mp3 mpga",
    "3ga awb bwf oga ogg opus ra rf64 sph spx voc w64 wav weba wma wv",
    "3g2 3gp asf avi flv m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv rm ts vob webm wmv",
)
# Text, pictures and indexes that lie beside recordings. They are skipped silently. Whatever the
# farm writes must end in one of these, so that it is never taken for a recording.
SIDECAR_SUFFIXES = _suffixes(
    "ass csv cue json jsonl log lrc m3u m3u8 md nfo rttm srt ssa tsv ttml txt vtt xml xmp",
    "doc docx htm html odp ods odt pdf ppt pptx rtf xls xlsx",
    "avif bmp gif heic ico jpeg jpg png svg thm tif tiff webp",
    "asd db ini lnk pek pk pkf reapeaks sfk sqlite",
)


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in _SYSTEM_FOLDERS


def holds_audio(file: BinaryIO, is_raw: bool) -> bool:
    """Return False for text. Raise for any other file not known to hold readable audio.

    `is_raw` means that the audio has no header, so its content cannot be sniffed.
    """
    from stenofarm.audio.decode.demux import refuse_unsupported

    head = file.read(_SNIFFED_BYTES)
    if _is_text(head):
        return False
    refuse_unsupported(head)
    file.seek(0)
    if not (is_raw or _has_audio_stream(file)):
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


def _has_audio_stream(file: BinaryIO) -> bool:
    from stenofarm.audio.decode.demux import detect_format, open_container
    from stenofarm.audio.decode.io import FileCursor, SharedFile

    with (source := SharedFile(file)).checked():
        # FFmpeg's probing alone finds audio in many files that have none.
        if detect_format(FileCursor(source)) is None:
            return False
        with open_container(FileCursor(source)) as container:
            return bool(container.streams.audio)
