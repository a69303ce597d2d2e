"""Writes transcripts to stdout or to files."""

import codecs
import hashlib
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, cast

from stenofarm.cli.options import Format, local_path
from stenofarm.cli.progress import escaped, printable, say
from stenofarm.cli.reading import members
from stenofarm.client import Client, Job
from stenofarm.errors import FarmError
from stenofarm.transcript.subtitles.limits import DEFAULT_LIMITS, CueLimits
from stenofarm.transcript.types import TranscriptFormat

IN_MEMORY_BYTES = 2**20
# The exit status when every transcript was written, but one lacks the speakers that were asked for.
LACKS_SPEAKERS = 3


def suffix(format: Format) -> str:
    return ".tsv" if format is Format.words else f".{format}"


def target(option: str | None) -> Path | None:
    """Where `-o` says to write. None is stdout."""
    return None if option is None or option == "-" else local_path("-o", option)


def is_folder(option: str | None) -> bool:
    path = target(option)
    return path is not None and (path.is_dir() or str(option).endswith("/"))


def format_of(option: str | None, several: bool = False) -> Format:
    """Give the format that the suffix of `-o` names. `several` recordings go in a folder."""
    path = target(option)
    ending = path.suffix.lower() if path else ""
    for format in Format:
        if ending == suffix(format):
            return format
    # A new folder may be named "talks.2025", but "talks.docx" was meant to be a file.
    if not ending or is_folder(option) or (several and not ending[1:].isalpha()):
        return Format.txt
    message = (
        f"-o: there is no format {printable(ending)}. Use one of {', '.join(map(suffix, Format))}, "
        f"or give --format: {', '.join(Format)}."
    )
    advice = " Several recordings go in a folder: to name one so, end it with /." if several else ""
    raise FarmError("bad_output", message + advice)


def lacks_speakers(job: Job) -> bool:
    return any(warning.code == "diarization_failed" for warning in job.warnings)


@contextmanager
def fetched(
    client: Client,
    job_id: str,
    format: Format,
    name: str,
    partial: bool = False,
    limits: CueLimits = DEFAULT_LIMITS,
) -> Iterator[IO[bytes]]:
    """Give the transcript in `format`, having told its warnings."""
    with _spool() as whole, _spool() as wanted:
        # Not the job's warnings: it lacks them while partial, or if an earlier release made it.
        client.download(job_id, "json", whole, partial=partial)
        has_speech = may_lack_words = False
        for member, value in members(whole):
            if member == "warnings":
                say(printable(f"warning: {name}: {value['message']}"))
            elif member == "gaps":
                may_lack_words |= value["reason"] != "no_speech"
            elif member == "segments":
                has_speech = True
                for word in value["words"] if format is Format.words else ():
                    line = f"{word['start']:.2f}\t{word['end']:.2f}\t{word['word']}\n"
                    wanted.write(line.encode())
        if not has_speech and not partial:
            outcome = "the transcript has no words" if may_lack_words else "no speech was found"
            say(f"{printable(name)}: {outcome}.")
        if format is Format.json:
            whole.seek(0, os.SEEK_END)
            whole.write(b"\n")
        elif format is not Format.words:
            text_format = cast(TranscriptFormat, format.value)
            client.download(job_id, text_format, wanted, partial=partial, **limits.given())
        yield whole if format is Format.json else wanted


def write(transcript: IO[bytes], path: Path | None) -> None:
    transcript.seek(0)
    if path is None and sys.stdout.isatty():
        text = codecs.getreader("utf-8")(transcript)
        while block := text.read(IN_MEMORY_BYTES):
            sys.stdout.buffer.write(escaped(block).encode())
        sys.stdout.buffer.flush()
        return
    if path is None:
        shutil.copyfileobj(transcript, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with _replacing(path) if _can_replace(path) else path.open("wb") as file:
        shutil.copyfileobj(transcript, file)


def _spool() -> IO[bytes]:
    return SpooledTemporaryFile(IN_MEMORY_BYTES)


def _can_replace(path: Path) -> bool:
    """A link, a pipe or a device, such as /dev/stdout, has to stay what it is."""
    is_special = path.is_symlink() or (path.exists() and not path.is_file())
    return not is_special and os.access(path.parent, os.W_OK)


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """No reader sees half of the file."""
    # Always the same name, so that the next run takes up what a killed one left.
    draft = path.with_name(f".stenofarm-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}")
    draft.unlink(missing_ok=True)
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
