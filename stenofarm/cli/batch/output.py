"""Downloads transcripts and audio, and writes them to stdout or to files."""

import codecs
import hashlib
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any, cast

from stenofarm.cli.batch.sources import check_destination
from stenofarm.cli.flags import OutputFormat, local_path
from stenofarm.cli.terminal import escape_controls, print_stderr, printable
from stenofarm.client import Client, Job
from stenofarm.errors import FarmError
from stenofarm.transcript.export.subtitles.limits import DEFAULT_LIMITS, CueLimits
from stenofarm.transcript.types import Segment, TranscriptFormat

IN_MEMORY_BYTES = 2**20
# The exit status when every transcript was written, but one lacks the speakers that were asked for.
EXIT_LACKS_SPEAKERS = 3


def suffix(format: OutputFormat) -> str:
    return ".tsv" if format is OutputFormat.words else f".{format}"


def file_destination(option: str | None) -> Path | None:
    """As `destination`, for a command that writes one file."""
    if is_folder(option):
        raise FarmError("bad_output", f"-o: {option} is a folder. Give a file.")
    if path := destination(option):
        check_destination(path)
    return path


def destination(option: str | None) -> Path | None:
    """Return the path that `-o` names, or None for stdout."""
    return None if option is None or option == "-" else local_path("-o", option)


def is_folder(option: str | None) -> bool:
    path = destination(option)
    return path is not None and (path.is_dir() or str(option).endswith("/"))


def is_file_or_absent(path: Path) -> bool:
    """Return False for a link, a pipe or a device such as /dev/stdout."""
    return not path.is_symlink() and (path.is_file() or not path.exists())


def infer_format(option: str | None, several: bool = False) -> OutputFormat:
    """Return the format that the suffix of `-o` names. `several` recordings go in a folder."""
    path = destination(option)
    extension = path.suffix.lower() if path else ""
    for format in OutputFormat:
        if extension == suffix(format):
            return format
    # A new folder may be named "talks.2025", but "talks.docx" was meant to be a file.
    if not extension or is_folder(option) or (several and not extension[1:].isalpha()):
        return OutputFormat.txt
    message = (
        f"-o: there is no format {printable(extension)}. "
        f"Use one of {', '.join(map(suffix, OutputFormat))}, "
        f"or give --format: {', '.join(OutputFormat)}."
    )
    advice = " Several recordings go in a folder: to name one so, end it with /." if several else ""
    raise FarmError("bad_output", message + advice)


def lacks_speakers(job: Job) -> bool:
    return any(warning.code == "diarization_failed" for warning in job.warnings)


@contextmanager
def download_transcript(
    client: Client,
    job_id: str,
    format: OutputFormat,
    name: str,
    partial: bool = False,
    limits: CueLimits = DEFAULT_LIMITS,
) -> Iterator[IO[bytes]]:
    """Print the transcript's warnings, and yield it in `format` as a temporary file."""
    with _spool() as document, _spool() as converted:
        client.download(job_id, "json", document, partial=partial)
        # The transcript's warnings, since an unfinished job has none of its own yet.
        for message in _json_items(document, "warnings.item.message"):
            print_stderr(printable(f"warning: {name}: {message}"))
        if not partial and next(_json_items(document, "segments.item"), None) is None:
            may_lack_words = set(_json_items(document, "gaps.item.reason")) - {"no_speech"}
            outcome = "the transcript has no words" if may_lack_words else "no speech was found"
            print_stderr(f"{printable(name)}: {outcome}.")
        if format is OutputFormat.json:
            document.seek(0, os.SEEK_END)
            document.write(b"\n")
        elif format is OutputFormat.words:
            for word in _json_items(document, "segments.item.words.item"):
                # They are Decimals, which round ties differently.
                start, end = float(word["start"]), float(word["end"])
                converted.write(f"{start:.2f}\t{end:.2f}\t{word['word']}\n".encode())
        elif format is OutputFormat.txt:
            from stenofarm.transcript.export.formats import write_text

            # From the JSON, as a second download would be a second event in the audit log.
            segments = map(Segment.model_validate, _json_items(document, "segments.item"))
            for line in write_text(segments, duration=0, format="txt"):
                converted.write(line.encode())
        else:
            text_format = cast(TranscriptFormat, format.value)
            client.download(job_id, text_format, converted, partial=partial, **limits.given())
        yield document if format is OutputFormat.json else converted


def write(transcript: IO[bytes], path: Path | None) -> None:
    """Copy a transcript to `path`, atomically where possible, or to stdout if that is None."""
    transcript.seek(0)
    if path is None and sys.stdout.isatty():
        text = codecs.getreader("utf-8")(transcript)
        while block := text.read(IN_MEMORY_BYTES):
            sys.stdout.buffer.write(escape_controls(block).encode())
        sys.stdout.buffer.flush()
        return
    with open_output(path) as file:
        shutil.copyfileobj(transcript, file)


@contextmanager
def open_output(path: Path | None) -> Iterator[IO[bytes]]:
    """Yield a file for writing `path`, atomically where possible, or stdout if that is None."""
    if path is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with _atomic_write(path) if _can_replace(path) else path.open("wb") as file:
        yield file


def _json_items(file: IO[bytes], prefix: str) -> Iterator[Any]:
    """Stream the values at a JSON path, so that ten hours need little more memory than one."""
    import ijson  # type: ignore[import-untyped]

    file.seek(0)
    yield from ijson.items(file, prefix)


def _spool() -> IO[bytes]:
    return SpooledTemporaryFile(IN_MEMORY_BYTES)


def _can_replace(path: Path) -> bool:
    """Return False for a link, a pipe or a device, which must stay one."""
    return is_file_or_absent(path) and os.access(path.parent, os.W_OK)


@contextmanager
def _atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Yield a temporary file that replaces `path` once it is complete."""
    # A fixed name, so that the next run replaces what a killed one left.
    temporary = path.with_name(
        f".stenofarm-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}"
    )
    temporary.unlink(missing_ok=True)
    try:
        with temporary.open("xb") as file:
            if path.exists():
                shutil.copymode(path, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
