"""Holds a request until its job ends. While it waits, it has no thread and makes no query."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain

from fastapi import Request
from starlette.concurrency import run_in_threadpool

from stenofarm.api.auth import key_revoked, own_job
from stenofarm.api.limits import BodyError, turn_of
from stenofarm.farm import Farm
from stenofarm.models import fleet, jobs, tenants
from stenofarm.models.database import Database
from stenofarm.models.views import job_view
from stenofarm.schemas import responses

# MERGED FROM endings:
# Watches the jobs that requests are waiting for, with one query for all of them.

logger = logging.getLogger(__name__)

RECONNECT_SECONDS = 1
# Progress sends no notification, and an end's is lost if it is sent while the API reconnects.
LOOK_AGAIN_SECONDS = 2
JOBS_AT_ONCE = 100


@dataclass(eq=False)
class Watch:
    """One request's interest in a job. `news` is set at each change that it wants to hear of."""

    key_id: str
    follows_progress: bool
    news: asyncio.Event = field(default_factory=asyncio.Event)
    samples_transcribed: int = 0
    ended: responses.Job | None = None
    is_deleted: bool = False
    # The server is stopping, the client has gone, or its key is revoked.
    is_abandoned: bool = False
    is_revoked: bool = False

    @property
    def is_over(self) -> bool:
        return self.ended is not None or self.is_deleted or self.is_abandoned

    def abandon(self) -> None:
        self.is_abandoned = True
        self.news.set()

    async def wait(self, seconds: float) -> None:
        if not self.is_over:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self.news.wait()
        self.news.clear()


class Endings:
    def __init__(self, database: Database) -> None:
        self._database = database
        # Set when the server stops, which a long poll must not hold up.
        self.is_closing = False
        self._watches: defaultdict[str, set[Watch]] = defaultdict(set)
        self._notified: set[str] = set()
        self._bell = asyncio.Event()

    async def run(self) -> None:
        await asyncio.gather(self._listen(), self._look_when_notified(), self._look_regularly())

    def close(self) -> None:
        self.is_closing = True
        for watch in self._all_watches():
            watch.abandon()

    @contextmanager
    def watch(self, job_id: str, key_id: str, follows_progress: bool = False) -> Iterator[Watch]:
        watch = Watch(key_id, follows_progress, is_abandoned=self.is_closing)
        self._watches[job_id].add(watch)
        try:
            yield watch
        finally:
            self._watches[job_id].remove(watch)
            if not self._watches[job_id]:
                del self._watches[job_id]

    def look_soon(self, job_id: str) -> None:
        if job_id in self._watches:
            self._notified.add(job_id)
            self._bell.set()

    def _all_watches(self) -> Iterator[Watch]:
        return chain.from_iterable(self._watches.values())

    async def _listen(self) -> None:
        while True:
            try:
                async for job_id in self._database.ended_jobs():
                    self.look_soon(job_id)
            except Exception as error:
                logger.warning("Not hearing from the database (%s)", type(error).__name__)
            await asyncio.sleep(RECONNECT_SECONDS)

    async def _look_regularly(self) -> None:
        while True:
            await asyncio.sleep(LOOK_AGAIN_SECONDS)
            if job_ids := list(self._watches):
                with _sitting_out_failures():
                    key_ids = {watch.key_id for watch in self._all_watches()}
                    progress, revoked = await run_in_threadpool(self._look, job_ids, key_ids)
                    self._note(job_ids, progress)
                    for watch in self._all_watches():
                        if watch.key_id in revoked:
                            watch.is_revoked = True
                            watch.abandon()

    def _note(self, job_ids: Sequence[str], progress: Mapping[str, int]) -> None:
        for job_id in job_ids:
            watches = self._watches.get(job_id, ())
            if (samples := progress.get(job_id)) is None:
                self.look_soon(job_id)
                continue
            for watch in watches:
                if watch.follows_progress and watch.samples_transcribed != samples:
                    watch.samples_transcribed = samples
                    watch.news.set()

    async def _look_when_notified(self) -> None:
        while await self._bell.wait():
            self._bell.clear()
            while count := min(len(self._notified), JOBS_AT_ONCE):
                with _sitting_out_failures():
                    await self._tell([self._notified.pop() for _ in range(count)])

    async def _tell(self, job_ids: Sequence[str]) -> None:
        # Not those that come during the query: their job may have been retried since.
        told = [(i, each) for i in job_ids for each in self._watches.get(i, ()) if not each.is_over]
        if not told:
            return
        views = await run_in_threadpool(self._views_of, job_ids)
        for job_id, watch in told:
            job = views.get(job_id)
            if job is None or job.ended:
                watch.ended, watch.is_deleted = job, job is None
                watch.news.set()
                # Other requests get in between thousands that wake.
                await asyncio.sleep(0)

    def _look(self, job_ids: Sequence[str], key_ids: set[str]) -> tuple[dict[str, int], set[str]]:
        with self._database.transaction() as session:
            return jobs.samples_transcribed(session, job_ids), tenants.revoked_among(
                session, key_ids
            )

    def _views_of(self, job_ids: Sequence[str]) -> dict[str, responses.Job]:
        with self._database.transaction() as session:
            return {job.id: job_view(job) for job in jobs.find_all(session, job_ids)}


@contextmanager
def _sitting_out_failures() -> Iterator[None]:
    """The requests keep waiting, and the next regular look finds what this one missed."""
    try:
        yield
    except Exception as error:
        logger.warning("Could not look at the awaited jobs (%s)", type(error).__name__)


# MERGED FROM waiting:


async def wait_for_end(request: Request, tenant: str, job_id: str, seconds: float) -> responses.Job:
    """Give the job when it ends, when the time is up, or when there is no more use in waiting."""
    farm: Farm = request.app.state.farm

    def look() -> responses.Job:
        with farm.database.transaction() as session:
            return job_view(own_job(session, tenant, job_id), fleet.model_workers(session))

    with endings_of(request).watch(job_id, request.state.key_id) as watch:
        job = await run_in_threadpool(look)
        if job.ended or seconds <= 0:
            return job
        with abandoned_on_disconnect(request, watch):
            await wait_for_news(request, watch, seconds)
    if watch.is_revoked:
        raise key_revoked()
    if watch.ended:
        return watch.ended
    has_left = watch.is_abandoned and not endings_of(request).is_closing
    return job if has_left else await run_in_threadpool(look)


async def wait_for_news(request: Request, watch: Watch, seconds: float) -> None:
    """Requests that wake together go on in turn."""
    turn = turn_of(request)
    turn.end()
    await watch.wait(seconds)
    await turn.take()


@contextmanager
def abandoned_on_disconnect(request: Request, watch: Watch) -> Iterator[None]:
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


async def is_over(request: Request) -> bool:
    """The server is stopping, or the client has gone."""
    return endings_of(request).is_closing or await request.is_disconnected()


def endings_of(request: Request) -> Endings:
    endings: Endings = request.app.state.endings
    return endings
