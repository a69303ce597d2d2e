"""Downloads transcripts and audio, and writes them to stdout or to files."""

import codecs
import hashlib
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from stenofarm.cli.flags import local_path
from stenofarm.cli.formats import SUFFIXES, OutputFormat, format_of, is_text, limits_for
from stenofarm.cli.runs.sources import check_destination
from stenofarm.cli.terminal import escape_controls, print_stderr, printable
from stenofarm.client import Client, Job
from stenofarm.errors import FarmError
from stenofarm.transcript.export.subtitles.limits import DEFAULT_LIMITS, CueLimits
from stenofarm.transcript.types import LACKS_SPEAKERS, Segment

IN_MEMORY_BYTES = 2**20
# The exit status when every transcript was written, but one lacks the speakers that were asked for.
EXIT_LACKS_SPEAKERS = 3
_HARMLESS_GAPS = {"no_speech", "outside_range"}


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
    if path and (format := format_of(path.name)):
        return format
    extension = path.suffix.lower() if path else ""
    # A new folder may be named "talks.2025", but "talks.docx" was meant to be a file.
    if not extension or is_folder(option) or (several and not extension[1:].isalpha()):
        return "txt"
    message = (
        f"-o: there is no format {printable(extension)}. "
        f"Use one of {', '.join(SUFFIXES.values())}, "
        f"or give --format: {', '.join(SUFFIXES)}."
    )
    advice = " Several recordings go in a folder: to name one so, end it with /." if several else ""
    raise FarmError("bad_output", message + advice)


def check_stdout(formats: Sequence[OutputFormat], several: bool = False) -> None:
    """Refuse what would be of no use on stdout, before any work is done."""
    if len(formats) > 1:
        raise FarmError("bad_output", "Several formats need several files. Give -o a folder.")
    if not is_text(formats[0]) and (several or sys.stdout.isatty()):
        where = "folder" if several else "file"
        raise FarmError("bad_output", f"{formats[0]} is not text. Give -o a {where}.")


def lacks_speakers(job: Job) -> bool:
    return any(warning.code == LACKS_SPEAKERS for warning in job.warnings)


@dataclass(frozen=True)
class Download:
    """A job's transcript as JSON in a temporary file, and the way to its other formats."""

    client: Client
    job_id: str
    document: IO[bytes]
    partial: bool
    revision: int | None

    def save(
        self, format: OutputFormat, path: Path | None, limits: CueLimits = DEFAULT_LIMITS
    ) -> None:
        """Write the transcript to `path`, or to stdout if that is None."""
        if format == "json":
            write(self.document, path)
            return
        with _spool() as converted:
            self._convert(format, converted, limits_for(format, limits))
            if is_text(format):
                write(converted, path)
                return
            converted.seek(0)
            with open_output(path) as file:
                # -o may name one, such as /dev/stdout.
                if file.isatty():
                    raise FarmError("bad_output", f"{format} is not text. Give -o a file.")
                shutil.copyfileobj(converted, file)

    def _convert(self, format: OutputFormat, file: IO[bytes], limits: CueLimits) -> None:
        if format == "words":
            for word in _json_items(self.document, "segments.item.words.item"):
                # They are Decimals, which round ties differently.
                start, end = float(word["start"]), float(word["end"])
                file.write(f"{start:.2f}\t{end:.2f}\t{word['word']}\n".encode())
        elif format == "txt":
            from stenofarm.transcript.export.formats import write_text

            # From the JSON, as a second download would be a second event in the audit log.
            segments = map(Segment.model_validate, _json_items(self.document, "segments.item"))
            for line in write_text(segments, duration=0, format="txt"):
                file.write(line.encode())
        else:
            self.client.download(
                self.job_id,
                format,
                file,
                partial=self.partial,
                revision=self.revision,
                **limits.given(),
            )


@contextmanager
def download_transcript(
    client: Client, job_id: str, name: str, partial: bool = False, revision: int | None = None
) -> Iterator[Download]:
    """Download a transcript, and print its warnings."""
    with _spool() as document:
        client.download(job_id, "json", document, partial=partial, revision=revision)
        document.write(b"\n")
        # The transcript's warnings, since an unfinished job has none of its own yet.
        for message in _json_items(document, "warnings.item.message"):
            print_stderr(printable(f"warning: {name}: {message}"))
        if not partial and next(_json_items(document, "segments.item"), None) is None:
            may_lack_words = set(_json_items(document, "gaps.item.reason")) - _HARMLESS_GAPS
            outcome = "the transcript has no words" if may_lack_words else "no speech was found"
            print_stderr(f"{printable(name)}: {outcome}.")
        yield Download(client, job_id, document, partial, revision)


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
