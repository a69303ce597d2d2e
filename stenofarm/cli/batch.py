"""Takes recordings through a farm, a number at a time, and writes their transcripts in order."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from stenofarm.cli import output
from stenofarm.cli.advice import for_commands
from stenofarm.cli.job_options import GivenOptions
from stenofarm.cli.ledger import Ledger
from stenofarm.cli.options import Format
from stenofarm.cli.progress import Meter, printable, say
from stenofarm.cli.sources import Source
from stenofarm.cli.submitting import once_there_is_room, submit
from stenofarm.client import Client, Job, StenofarmError
from stenofarm.client.errors import AWAY, require_completed
from stenofarm.transcript.subtitles.limits import DEFAULT_LIMITS, CueLimits

# Enough to keep a farm busy, while the first results come early.
JOBS_IN_FLIGHT = 32
# No other recording would fare better after one of these.
_FATAL = (
    *AWAY,
    "rate_limited",
    "unauthorized",
    "unexpected_reply",
    "unknown_model",
    "unknown_language",
    "unknown_filter",
)


@dataclass(frozen=True)
class Item:
    source: Source
    # None is stdout.
    destination: Path | None
    # Its name in the ledger.
    work: str = ""


@dataclass
class Batch:
    client: Client
    meter: Meter
    options: GivenOptions
    format: Format
    # A run of one recording has none: it always makes a new job.
    ledger: Ledger | None = None
    failures: int = 0
    # Transcripts that the farm has made, but that could not be written.
    unwritten: int = 0
    without_speakers: int = 0
    in_flight: deque[tuple[Item, Job]] = field(default_factory=deque)
    limits: CueLimits = DEFAULT_LIMITS
    _most_in_flight: int = JOBS_IN_FLIGHT

    @property
    def exit_status(self) -> int:
        return 1 if self.failures else output.LACKS_SPEAKERS if self.without_speakers else 0

    def transcribe(self, items: Sequence[Item]) -> None:
        for item in items:
            with self._surviving(item):
                job = once_there_is_room(partial(self._start, item), self.meter, self._make_room)
                self.in_flight.append((item, job))
            while len(self.in_flight) >= self._most_in_flight:
                self._collect_one()
        while self._collect_one():
            pass

    def _start(self, item: Item) -> Job:
        send = partial(submit, self.client, self.meter, item.source, self.options)
        if self.ledger is None:
            return send()
        key = self.ledger.key(item.work)
        job = self._find(key)
        if job is None:
            return send(key)
        if job.status not in ("failed", "cancelled") and not output.lacks_speakers(job):
            return job
        if retried := self._retry(job):
            return retried
        self.ledger.renew([item.work])
        return send(self.ledger.key(item.work))

    def _find(self, key: str) -> Job | None:
        try:
            return self.client.find(key)
        except StenofarmError as error:
            if error.code != "old_farm":
                raise
            # It still knows the key, once it has the recording again.
            return None

    def _retry(self, job: Job) -> Job | None:
        """Give None if the recording has to be sent again."""
        # A new job fetches with this run's headers, which may hold a fresh token.
        if job.error and job.error.code in ("upload_corrupt", "fetch_failed"):
            return None
        try:
            return self.client.retry(job.id)
        except StenofarmError as error:
            if error.code == "job_ended":
                return job
            if error.code in (*_FATAL, "queue_full"):
                raise
            return None

    def _make_room(self) -> bool:
        # From now on we stay within the limit, as a form that is refused was sent for nothing.
        if self.in_flight and (limit := self.client.usage().limits.queued_jobs):
            self._most_in_flight = min(limit, JOBS_IN_FLIGHT)
        return self._collect_one()

    def _collect_one(self) -> bool:
        if not self.in_flight:
            return False
        item, job = self.in_flight[0]

        def show(job: Job) -> None:
            self.meter.show(f"Transcribing {item.source.name}", job.message or "", job.progress)

        with self._surviving(item):
            if not job.ended:
                job = self.client.wait(job.id, on_progress=show)
            self.meter.clear()
            require_completed(job)
            self.unwritten += 1
            self._write(item, job)
            self.unwritten -= 1
            self.without_speakers += output.lacks_speakers(job)
        self.in_flight.popleft()
        return True

    def _write(self, item: Item, job: Job) -> None:
        name = str(item.source.name)
        with ExitStack() as stack:
            if self.ledger and item.destination:
                # What lacks its speakers is noted as other work, so the next run takes it up.
                work = f"{item.work} in part" if output.lacks_speakers(job) else item.work
                written = item.destination, work, self.format, self.limits
                stack.enter_context(self.ledger.writing(*written))
            elif self.ledger:
                say(f"== {printable(name)}")
            transcript = output.fetched(self.client, job.id, self.format, name, limits=self.limits)
            output.write(stack.enter_context(transcript), item.destination)

    @contextmanager
    def _surviving(self, item: Item) -> Iterator[None]:
        """One bad recording does not stop the others."""
        try:
            yield
        except (StenofarmError, OSError) as error:
            if isinstance(error, BrokenPipeError) or getattr(error, "code", None) in _FATAL:
                raise
            self.meter.clear()
            self.failures += 1
            say(printable(f"stenofarm: {item.source.name}: {for_commands(str(error))}"))
