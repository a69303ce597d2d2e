"""Writes transcripts to stdout or to files."""

import sys
from pathlib import Path
from typing import cast

from stenofarm.cli.options import Format
from stenofarm.cli.progress import printable, say
from stenofarm.transcript.formats import render
from stenofarm.transcript.types import Transcript, TranscriptFormat


def suffix(format: Format) -> str:
    return ".tsv" if format is Format.words else f".{format}"


def target(option: str | None) -> Path | None:
    """Where `-o` says to write. None is stdout."""
    return None if option in (None, "-") else Path(option or "")


def format_of(path: Path | None) -> Format:
    named = (format for format in Format if path and path.suffix.lower() == suffix(format))
    return next(named, Format.txt)


def write(transcript: Transcript, format: Format, path: Path | None) -> None:
    for warning in transcript.warnings:
        say(f"warning: {printable(warning.message)}")
    if format is Format.words:
        text = _words(transcript)
    else:
        text = render(transcript, cast(TranscriptFormat, format.value))
    data = (text + "\n" if format is Format.json else text).encode()
    if path is None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def _words(transcript: Transcript) -> str:
    words = (word for segment in transcript.segments for word in segment.words)
    return "".join(f"{word.start:.2f}\t{word.end:.2f}\t{word.word}\n" for word in words)
