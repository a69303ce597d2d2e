"""Submits recordings, a bounded number at a time, and writes their transcripts in order."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import get_args

from stenofarm.cli.flags import GivenOptions
from stenofarm.cli.formats import SUFFIXES, OutputFormat, without_suffix
from stenofarm.cli.runs import output
from stenofarm.cli.runs.sources import InputSource, is_masked_copy, masked_audio_path
from stenofarm.cli.runs.state import Ledger, open_ledger, state_folder
from stenofarm.cli.terminal import ProgressBar, print_stderr, printable, routes_to_commands
from stenofarm.client import Client, Job, StenofarmError
from stenofarm.client.connection import OUTAGE_CODES, RETRY_SECONDS, require_completed
from stenofarm.options import MaskedFormat
from stenofarm.transcript.export.subtitles.limits import DEFAULT_LIMITS, CueLimits

# Enough to keep a farm busy, and few enough that the first results come early.
MAX_JOBS_IN_FLIGHT = 32
# Errors that would hit every recording, and so end the run.
_FATAL_CODES = (
    *OUTAGE_CODES,
    "rate_limited",
    "unauthorized",
    "forbidden",
    "unexpected_reply",
    "unknown_model",
    "unknown_language",
    "unknown_filter",
)
# The format under which the ledger records masked audio.
_AUDIO_FORMAT = "audio"
# Ends the fingerprint of outputs that lack their speakers, so that the next run retries them.
_IN_PART = " in part"
_FULL_REASONS = {
    "queue_full": "your queue on the farm is full",
    "too_many_uploads": "you have too many uploads under way",
}


@dataclass(frozen=True)
class RunItem:
    source: InputSource
    # Where each format is written. None means stdout.
    outputs: Mapping[OutputFormat, Path | None]
    # Identifies the recording and its options in the ledger.
    fingerprint: str = ""
    # Where the masked audio is saved, if anywhere.
    audio_destination: Path | None = None

    @property
    def files(self) -> list[Path]:
        return [path for path in self.outputs.values() if path]

    @property
    def stem(self) -> Path | None:
        """The path of its transcripts without their suffixes, unless they go to stdout."""
        format, path = next(iter(self.outputs.items()))
        return path and without_suffix(path, format)

    def unwritten(
        self, ledger: Ledger | None, limits: CueLimits
    ) -> dict[OutputFormat, Path | None]:
        """Return the outputs that no earlier run has written as this one would."""
        return {
            format: path
            for format, path in self.outputs.items()
            if not (ledger and path and ledger.is_written(path, self.fingerprint, format, limits))
        }

    def lacks_audio(self, ledger: Ledger) -> bool:
        path = self.audio_destination
        return path is not None and not ledger.is_written(path, self.fingerprint, _AUDIO_FORMAT)


@dataclass
class Runner:
    client: Client
    progress: ProgressBar
    options: GivenOptions
    # None for a single recording, which always gets a new job.
    ledger: Ledger | None = None
    failures: int = 0
    # Transcripts that are complete on the farm, but could not be written.
    unwritten: int = 0
    without_speakers: int = 0
    in_flight: deque[tuple[RunItem, Job]] = field(default_factory=deque)
    limits: CueLimits = DEFAULT_LIMITS
    written: set[Path | None] = field(default_factory=set)
    _max_in_flight: int = MAX_JOBS_IN_FLIGHT

    @property
    def exit_status(self) -> int:
        return 1 if self.failures else output.EXIT_LACKS_SPEAKERS if self.without_speakers else 0

    def transcribe(self, items: Sequence[RunItem]) -> None:
        for item in items:
            with self._isolate_failure(item):
                job = retry_while_full(
                    partial(self._submit_or_resume, item), self.progress, self._make_room
                )
                self.in_flight.append((item, job))
            while len(self.in_flight) >= self._max_in_flight:
                self._collect_oldest()
        while self._collect_oldest():
            pass

    def _submit_or_resume(self, item: RunItem) -> Job:
        """Return the item's job, reusing or retrying an earlier run's where possible."""
        send = partial(submit_with_progress, self.client, self.progress, item.source, self.options)
        if self.ledger is None:
            return send()
        key = self.ledger.idempotency_key(item.fingerprint)
        job = self.client.find(key)
        if job is None:
            return send(key)
        if not (job.audio_state == "erased" and item.lacks_audio(self.ledger)):
            if job.status not in ("failed", "cancelled") and not output.lacks_speakers(job):
                return job
            if retried := self._retry(job):
                return retried
        self.ledger.rotate_keys([item.fingerprint])
        return send(self.ledger.idempotency_key(item.fingerprint))

    def _retry(self, job: Job) -> Job | None:
        """Retry a job on the farm. Return None if the recording has to be submitted again."""
        # Nothing is left to redo it from.
        if job.audio_state in ("masked", "erased"):
            return None
        # A new job fetches with this run's headers, which may hold a fresh token.
        if job.error and job.error.code in ("upload_corrupt", "fetch_failed"):
            return None
        try:
            return self.client.retry(job.id)
        except StenofarmError as error:
            if error.code == "job_ended":
                return job
            if error.code in (*_FATAL_CODES, "queue_full"):
                raise
            return None

    def _make_room(self) -> bool:
        # Stay within the quota from now on, since a refused form is a wasted upload.
        if self.in_flight and (limit := self.client.usage().limits.queued_jobs):
            self._max_in_flight = min(limit, MAX_JOBS_IN_FLIGHT)
        return self._collect_oldest()

    def _collect_oldest(self) -> bool:
        """Wait for the oldest job and write its transcript. Return False if there is none."""
        if not self.in_flight:
            return False
        item, job = self.in_flight[0]

        def show(job: Job) -> None:
            self.progress.show(f"Transcribing {item.source.name}", job.message or "", job.progress)

        with self._isolate_failure(item):
            if not job.ended:
                job = self.client.wait(job.id, on_progress=show)
            self.progress.clear()
            require_completed(job)
            self.unwritten += 1
            self._write(item, job)
            if item.audio_destination:
                self._save_audio(item.audio_destination, _output_fingerprint(item, job), job)
                self.written.add(item.audio_destination)
            self.unwritten -= 1
            self.without_speakers += output.lacks_speakers(job)
        self.in_flight.popleft()
        return True

    def _write(self, item: RunItem, job: Job) -> None:
        # Only the audio may be missing, and the transcript may have been edited since.
        if not (outputs := item.unwritten(self.ledger, self.limits)):
            return
        name, fingerprint = str(item.source.name), _output_fingerprint(item, job)
        if self.ledger and not item.files:
            print_stderr(f"== {printable(name)}")
        with output.download_transcript(self.client, job.id, name) as transcript:
            for format, path in outputs.items():
                with ExitStack() as stack:
                    if self.ledger and path:
                        written = path, fingerprint, format, self.limits
                        stack.enter_context(self.ledger.recording_output(*written))
                    transcript.save(format, path, self.limits)
                self.written.add(path)

    def _save_audio(self, path: Path, fingerprint: str, job: Job) -> None:
        with ExitStack() as stack:
            ledger = self.ledger or stack.enter_context(
                open_ledger(stack.enter_context(state_folder()))
            )
            stack.enter_context(ledger.recording_output(path, fingerprint, _AUDIO_FORMAT))
            file = stack.enter_context(output.open_output(path))
            self.client.download_audio(job.id, file)
            file.flush()
            # Before the file gets its name, so that a kill cannot leave it unknown.
            with Path(file.name).open("rb") as saved:
                ledger.add_masked_copy(saved)

    @contextmanager
    def _isolate_failure(self, item: RunItem) -> Iterator[None]:
        """Report and count one recording's failure, so that the others continue."""
        try:
            yield
        except (StenofarmError, OSError) as error:
            if isinstance(error, BrokenPipeError) or getattr(error, "code", None) in _FATAL_CODES:
                raise
            self.progress.clear()
            self.failures += 1
            reason = routes_to_commands(str(error))
            if "NoSuchKey" in reason and not item.source.name.suffix:
                reason += " If it is a prefix, give -o s3://bucket/prefix too."
            print_stderr(printable(f"stenofarm: {item.source.name}: {reason}"))
            self._warn_of_stale_output(item)

    def _warn_of_stale_output(self, item: RunItem) -> None:
        """Among redacted transcripts, one that an earlier run wrote would pass for redacted too."""
        if "redact" not in self.options:
            return
        for path in item.unwritten(self.ledger, self.limits).values():
            if path and path.is_file() and path not in self.written:
                warning = f"warning: {path} was there before, and may not be redacted."
                print_stderr(printable(warning))


def _output_fingerprint(item: RunItem, job: Job) -> str:
    return item.fingerprint + (_IN_PART if output.lacks_speakers(job) else "")


def warn_of_stale_audio(item: RunItem, is_current: Callable[[Path], bool]) -> None:
    """Name the masked audio of earlier runs, which beside the transcript would pass for this run's.

    It is not replaced unasked, since the earlier options may have been the stricter.
    """
    if item.stem is None:
        return
    for format in get_args(MaskedFormat):
        path = masked_audio_path(item.stem, format)
        with suppress(OSError):
            if path.is_file() and not is_current(path) and is_masked_copy(path):
                _warn_of_earlier_run(path, f"--save-audio --redact-audio-format {format}")


def warn_of_stale_siblings(
    items: Sequence[RunItem], options: GivenOptions, ledger: Ledger, limits: CueLimits
) -> None:
    """Name stale masked audio and, if the run redacts, stale transcripts in other formats."""
    destinations = {path for item in items for path in item.files}
    for item in items:
        warn_of_stale_audio(item, partial(_is_current, ledger, item, format=_AUDIO_FORMAT))
        if item.stem is None or "redact" not in options:
            continue
        for format, suffix in SUFFIXES.items():
            path = item.stem.with_name(item.stem.name + suffix)
            if path in destinations or not ledger.has_output(path):
                continue
            if not any(
                _is_current(ledger, item, path, format, n) for n in (limits, DEFAULT_LIMITS)
            ):
                _warn_of_earlier_run(path, f"--format {format}")


def _is_current(
    ledger: Ledger, item: RunItem, path: Path, format: str, limits: CueLimits = DEFAULT_LIMITS
) -> bool:
    fingerprints = item.fingerprint, item.fingerprint + _IN_PART
    return any(ledger.is_written(path, each, format, limits) for each in fingerprints)


def _warn_of_earlier_run(path: Path, flags: str) -> None:
    print_stderr(
        printable(
            f"warning: {path} is from an earlier run, which may have masked less. "
            f"Delete it, or replace it with {flags}."
        )
    )


def submit_with_progress(
    client: Client,
    progress: ProgressBar,
    source: InputSource,
    options: GivenOptions,
    key: str | None = None,
) -> Job:
    def show(sent: int, size: int) -> None:
        progress.show(f"Uploading {source.name}", share=sent / max(size, 1))

    return client.submit(
        source.location, **options, filename=str(source.name), idempotency_key=key, on_upload=show
    )


def retry_while_full(
    request: Callable[[], Job], progress: ProgressBar, make_room: Callable[[], bool] = lambda: False
) -> Job:
    """Repeat `request` while the tenant's job queue or upload quota is full.

    `make_room` waits for one of our own jobs to end, and returns False if we have none.
    """
    while True:
        try:
            return request()
        except StenofarmError as error:
            if error.code not in _FULL_REASONS:
                raise
            code, pause = error.code, error.retry_after or RETRY_SECONDS
        progress.show(f"Waiting for room: {_FULL_REASONS[code]}")
        if code != "queue_full" or not make_room():
            time.sleep(pause)
