"""Joins a client's automatic retry to its job, for the dialects that have no idempotency key."""

import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from datetime import datetime, timedelta
from http import HTTPStatus

from anyio import CancelScope

from stenofarm.api.aio import run_query
from stenofarm.api.auth import Account
from stenofarm.api.jobs.blocking import NoTranscriptError
from stenofarm.api.jobs.submit import (
    JobSubmitter,
    ResolvedOptions,
    StoredAudio,
    json_digest,
    request_digest,
)
from stenofarm.farm import Farm
from stenofarm.models import jobs
from stenofarm.models.database import Session, database_time
from stenofarm.models.dialects import Dialect
from stenofarm.models.tables import Job, Json
from stenofarm.schemas import responses
from stenofarm.schemas.request import JobRequest
from stenofarm.services.outages import OUTAGE_TYPES

# A retry may still be uploading when the job ends.
LATE_RETRY = timedelta(hours=1)
# Longer than an SDK waits before it retries.
RETRY_PAUSE = timedelta(seconds=10)
# In a job's dialect data: when a request for it ended without its answer.
_UNANSWERED_AT = "unanswered_at"


class _DedupedSubmitter(JobSubmitter, ABC):
    """Derives an idempotency key from the audio and options. A subclass says how long it holds."""

    def create_job(
        self, request: JobRequest, resolved: ResolvedOptions, audio: StoredAudio | None = None
    ) -> responses.Job:
        digest = request_digest(request, audio)
        if self._dialect_data:
            digest = json_digest([digest, self._dialect_data])
        self.idempotency_key = key = f"{self._dialect.name}-{digest}"
        with self.farm.database.transaction() as session:
            job = jobs.find_by_idempotency_key(session, self.tenant, key)
            if job and not self._join(request, job, database_time(session)):
                job.idempotency_key = None
        return super().create_job(request, resolved, audio)

    @abstractmethod
    def _join(self, request: JobRequest, earlier: Job, now: datetime) -> bool:
        """Return whether the request gets the job of an equal request, rather than a new one."""


class MarkedRetrySubmitter(_DedupedSubmitter):
    """For clients that upload their recording, and say whether a request is a retry."""

    def __init__(self, farm: Farm, caller: Account, dialect: Dialect, is_retry: bool) -> None:
        super().__init__(farm, caller, dialect=dialect)
        self._is_retry = is_retry

    def check_queue_limit(self) -> None:
        """Skip the check for a retry, whose own job may be what fills the queue."""
        if not self._is_retry:
            super().check_queue_limit()

    def _join(self, request: JobRequest, earlier: Job, now: datetime) -> bool:
        return not earlier.ended_at or (self._is_retry and now - earlier.ended_at < LATE_RETRY)


class UnmarkedRetrySubmitter(_DedupedSubmitter):
    """For clients whose retries look like new requests. Send the answer through `track_answer`."""

    def __init__(self, farm: Farm, caller: Account, dialect: Dialect, dialect_data: Json) -> None:
        super().__init__(farm, caller, dialect=dialect, dialect_data=dialect_data)
        self._begun_at = time.monotonic()

    def check_queue_limit(self) -> None:
        """Skip the check: this may be a retry, whose own job may be what fills the queue."""

    async def track_answer(
        self, job_id: str, blocks: AsyncGenerator[bytes, None]
    ) -> AsyncGenerator[bytes, None]:
        """Yield an answer's blocks. If it ends in a way that clients retry, expect the retry."""
        has_sent_status = False
        try:
            async with aclosing(blocks):
                async for block in blocks:
                    has_sent_status = True
                    yield block
        except BaseException as error:
            is_refusal = (
                isinstance(error, NoTranscriptError)
                and error.status < HTTPStatus.INTERNAL_SERVER_ERROR
            )
            if has_sent_status or not is_refusal:
                # A disconnect cancels the response. During an outage, the retry makes a new job.
                with CancelScope(shield=True), suppress(*OUTAGE_TYPES):
                    await run_query(self.farm, _mark_unanswered, job_id)
            raise

    def _join(self, request: JobRequest, earlier: Job, now: datetime) -> bool:
        begun_at = now - timedelta(seconds=time.monotonic() - self._begun_at)
        if _take_unanswered_mark(earlier, since=begun_at - RETRY_PAUSE):
            return True
        if request.audio_url:
            # Once a URL has been fetched, it may hold another recording.
            is_unfetched = earlier.status == "queued" and not earlier.audio_key
            is_recent = now - earlier.created_at < RETRY_PAUSE
            return is_unfetched and (is_recent or not request.webhook_url)
        if not earlier.ended_at:
            return True
        # The webhook of a job that has ended would not come again.
        if request.webhook_url:
            return False
        allowance = RETRY_PAUSE if earlier.status == "completed" else timedelta()
        return earlier.ended_at > begun_at - allowance


def _mark_unanswered(session: Session, job_id: str) -> None:
    if job := jobs.find(session, job_id, lock=True):
        mark = {_UNANSWERED_AT: database_time(session).isoformat()}
        job.dialect_data = (job.dialect_data or {}) | mark


def _take_unanswered_mark(job: Job, since: datetime) -> bool:
    """Return whether a request went unanswered since then. Only one retry is told so."""
    data = dict(job.dialect_data or {})
    if (marked_at := data.pop(_UNANSWERED_AT, None)) is None:
        return False
    job.dialect_data = data
    return datetime.fromisoformat(marked_at) > since
