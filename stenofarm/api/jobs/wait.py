"""Long polls: holds a request until its job ends, with no thread and no query of its own."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import TypeVar

from fastapi import Request

from stenofarm.api.aio import run_query, wait_for_event
from stenofarm.api.auth import get_caller, inactive_key_error, require_job
from stenofarm.api.fair_queue import get_permit
from stenofarm.api.request_limits import BodyError
from stenofarm.errors import FarmError
from stenofarm.farm import Farm
from stenofarm.models import fleet, jobs, tenants
from stenofarm.models.database import Session
from stenofarm.models.tables import BATCH_PREFIX
from stenofarm.models.views import job_view
from stenofarm.schemas import responses
from stenofarm.schemas.batches import Batch

logger = logging.getLogger(__name__)

RECONNECT_SECONDS = 1
# Progress sends no notification, and a notification is lost if it is sent while the API reconnects.
POLL_SECONDS = 2
JOBS_PER_QUERY = 100

View = TypeVar("View", responses.Job, Batch)


@dataclass(eq=False)
class JobWatch:
    """One request's subscription to a job. `changed` is set at each change that it follows."""

    key_id: str
    follows_progress: bool
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    samples_transcribed: int = 0
    ended: responses.Job | None = None
    is_deleted: bool = False
    # The server is stopping, the client has gone, or its key is revoked or has expired.
    is_abandoned: bool = False
    key_error: FarmError | None = None

    @property
    def is_over(self) -> bool:
        return self.ended is not None or self.is_deleted or self.is_abandoned

    def abandon(self) -> None:
        self.is_abandoned = True
        self.changed.set()

    async def wait(self, seconds: float) -> None:
        if not self.is_over:
            await wait_for_event(self.changed, seconds)
        self.changed.clear()


class JobEndNotifier:
    """Wakes the requests that wait for jobs, by LISTEN/NOTIFY and one shared polling query."""

    def __init__(self, farm: Farm) -> None:
        self._farm = farm
        # Set when the server stops, which a long poll must not hold up.
        self.is_closing = False
        self._watches: defaultdict[str, set[JobWatch]] = defaultdict(set)
        self._notified: set[str] = set()
        self._has_notifications = asyncio.Event()

    async def run(self) -> None:
        await asyncio.gather(self._listen(), self._check_notified(), self._poll())

    def close(self) -> None:
        self.is_closing = True
        for watch in self._all_watches():
            watch.abandon()

    @contextmanager
    def watch(self, job_id: str, key_id: str, follows_progress: bool = False) -> Iterator[JobWatch]:
        watch = JobWatch(key_id, follows_progress, is_abandoned=self.is_closing)
        self._watches[job_id].add(watch)
        try:
            yield watch
        finally:
            self._watches[job_id].remove(watch)
            if not self._watches[job_id]:
                del self._watches[job_id]

    def check_soon(self, job_id: str) -> None:
        if job_id in self._watches:
            self._notified.add(job_id)
            self._has_notifications.set()

    def _all_watches(self) -> Iterator[JobWatch]:
        return chain.from_iterable(self._watches.values())

    async def _listen(self) -> None:
        while True:
            try:
                async for job_id in self._farm.database.ended_jobs():
                    self.check_soon(job_id)
            except Exception as error:
                logger.warning("Not hearing from the database (%s)", type(error).__name__)
            await asyncio.sleep(RECONNECT_SECONDS)

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if job_ids := list(self._watches):
                with _logging_errors():
                    key_ids = {watch.key_id for watch in self._all_watches()}
                    progress = await run_query(self._farm, jobs.samples_transcribed, job_ids)
                    inactive = await run_query(self._farm, tenants.inactive_among, key_ids)
                    self._publish_progress(job_ids, progress)
                    for watch in self._all_watches():
                        if state := inactive.get(watch.key_id):
                            watch.key_error = inactive_key_error(state)
                            watch.abandon()

    def _publish_progress(self, job_ids: Sequence[str], progress: Mapping[str, int]) -> None:
        for job_id in job_ids:
            watches = self._watches.get(job_id, ())
            if (samples := progress.get(job_id)) is None:
                self.check_soon(job_id)
                continue
            for watch in watches:
                if watch.follows_progress and watch.samples_transcribed != samples:
                    watch.samples_transcribed = samples
                    watch.changed.set()

    async def _check_notified(self) -> None:
        while await self._has_notifications.wait():
            self._has_notifications.clear()
            while count := min(len(self._notified), JOBS_PER_QUERY):
                with _logging_errors():
                    await self._wake_watches([self._notified.pop() for _ in range(count)])

    async def _wake_watches(self, job_ids: Sequence[str]) -> None:
        # Skip watches that begin during the query: their job may have been retried since.
        waiting = [
            (i, each) for i in job_ids for each in self._watches.get(i, ()) if not each.is_over
        ]
        if not waiting:
            return
        views = await run_query(self._farm, _job_views, job_ids)
        for job_id, watch in waiting:
            job = views.get(job_id)
            if job is None or _has_ended(job):
                watch.ended, watch.is_deleted = job, job is None
                watch.changed.set()
                # Let other requests run between thousands of wake-ups.
                await asyncio.sleep(0)


def _has_ended(job: responses.Job) -> bool:
    """A cancelled batch has not ended until it has written its last outputs and its manifest."""
    return job.ended_at is not None if job.id.startswith(BATCH_PREFIX) else job.ended


def _job_views(session: Session, job_ids: Sequence[str]) -> dict[str, responses.Job]:
    return {job.id: job_view(job) for job in jobs.find_all(session, job_ids)}


@contextmanager
def _logging_errors() -> Iterator[None]:
    """Log and swallow a failed query. The requests keep waiting, and the next poll catches up."""
    try:
        yield
    except Exception as error:
        logger.warning("Could not look at the awaited jobs (%s)", type(error).__name__)


async def long_poll(request: Request, job_id: str, seconds: float) -> responses.Job:
    """Return the job when it ends, after `seconds`, or when the client or the server leaves."""
    caller = get_caller(request)

    def load(session: Session) -> responses.Job:
        job = require_job(session, caller.tenant, job_id)
        caller.audit_poll(session, "job.read", job.id)
        return job_view(job, fleet.model_workers(session))

    return await load_when_ended(request, job_id, seconds, load)


async def load_when_ended(
    request: Request, job_id: str, seconds: float, load: Callable[[Session], View]
) -> View:
    """Hold a long poll for a job or a batch, and return what `load` makes of it."""
    farm: Farm = request.app.state.farm
    with get_notifier(request).watch(job_id, get_caller(request).key_id) as watch:
        view = await run_query(farm, load)
        if view.ended or seconds <= 0:
            return view
        with abandon_on_disconnect(request, watch):
            await wait_for_change(request, watch, seconds)
    if watch.key_error:
        raise watch.key_error
    # The notifier has loaded a job for all its watches at once, but only a batch's internal job.
    if watch.ended and isinstance(view, responses.Job):
        return watch.ended
    has_left = watch.is_abandoned and not get_notifier(request).is_closing
    return view if has_left else await run_query(farm, load)


async def wait_for_change(request: Request, watch: JobWatch, seconds: float) -> None:
    """Wait without a permit, so that requests that wake together queue again."""
    permit = get_permit(request)
    permit.release()
    await watch.wait(seconds)
    await permit.acquire()


@contextmanager
def abandon_on_disconnect(request: Request, watch: JobWatch) -> Iterator[None]:
    async def listen() -> None:
        with suppress(BodyError):
            while (await request.receive())["type"] != "http.disconnect":
                pass
        watch.abandon()

    listener = asyncio.create_task(listen())
    try:
        yield
    finally:
        listener.cancel()


async def should_stop_waiting(request: Request) -> bool:
    """Return whether the server is stopping or the client has disconnected."""
    return get_notifier(request).is_closing or await request.is_disconnected()


def get_notifier(request: Request) -> JobEndNotifier:
    notifier: JobEndNotifier = request.app.state.notifier
    return notifier
