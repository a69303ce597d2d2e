"""Has the workers embed a voice while its request waits: to enrol it, or as a job's reference."""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from anyio import CancelScope
from fastapi import Request
from starlette.concurrency import run_in_threadpool

from stenofarm.api.aio import run_query
from stenofarm.api.auth import Account
from stenofarm.api.jobs.wait import JobWatch, abandon_on_disconnect, get_notifier, wait_for_change
from stenofarm.errors import FarmError
from stenofarm.farm import Farm
from stenofarm.models import jobs, uploads, voices
from stenofarm.models.database import Session
from stenofarm.models.tables import new_id
from stenofarm.models.voices import Enrolment
from stenofarm.services import objects
from stenofarm.services.disk import require_free_space
from stenofarm.services.objects import VoiceEmbedding
from stenofarm.services.outages import OUTAGE_TYPES

# Enough for a worker to be started on demand. A proxy would hardly let the request wait longer.
WORKER_WAIT_SECONDS = 60
# A reference may be a clip of only two seconds, with its pauses.
MIN_REFERENCE_SECONDS = 1
# An enrolment outlives its request by this many leases, should the API die.
_EXPIRY_LEASES = 2
_EXTENSIONS_PER_LEASE = 5


class Reference(NamedTuple):
    """A clip of a speaker, who is to get this name in one job."""

    name: str
    clip: bytes


async def embed_references(
    http: Request, caller: Account, references: Sequence[Reference]
) -> list[VoiceEmbedding]:
    farm: Farm = http.app.state.farm
    embedded = []
    for name, clip in references:
        job_id = new_id("job")
        await run_in_threadpool(_store_clip, farm, job_id, clip)
        enrolment = Enrolment(name, MIN_REFERENCE_SECONDS)
        try:
            embedded.append(await embed_voice(http, caller, enrolment, job_id, len(clip)))
        except FarmError as error:
            raise FarmError(error.code, f"The reference for {name!r}: {error.message}") from None
    return embedded


def _store_clip(farm: Farm, job_id: str, clip: bytes) -> None:
    require_free_space(farm.settings, len(clip))
    with farm.database.transaction() as session:
        uploads.register_orphan(session, job_id, farm.settings.upload_expiry_seconds)
    farm.storage.put(objects.audio_key(job_id), clip)


async def embed_voice(
    http: Request, caller: Account, enrolment: Enrolment, job_id: str, clip_bytes: int = 0
) -> VoiceEmbedding:
    """Run an enrolment as `job_id`, and return its embedding. Nothing of it stays in the farm.

    If it has a clip, that is stored as the job's recording, under an orphan prefix.
    """
    farm: Farm = http.app.state.farm
    expiry = _EXPIRY_LEASES * farm.settings.lease_seconds

    def begin(session: Session) -> None:
        clip = {"audio_key": objects.audio_key(job_id), "audio_bytes": clip_bytes}
        columns = {"id": job_id, "tenant": caller.tenant, **(clip if clip_bytes else {})}
        voices.begin_enrolment(session, enrolment, expiry, **columns)
        uploads.delete_orphan(session, job_id)

    async with _erasing(farm, job_id):
        # First, since a watch takes a job that it cannot find for a deleted one.
        await run_query(farm, begin)
        notifier = get_notifier(http)
        with notifier.watch(job_id, caller.key_id) as watch, abandon_on_disconnect(http, watch):
            # It may have ended already.
            notifier.check_soon(job_id)
            await _wait_for_end(http, job_id, watch, expiry)
        if watch.key_error:
            raise watch.key_error
        if watch.ended and watch.ended.error:
            raise FarmError(watch.ended.error.code, watch.ended.error.message)
        job = None if watch.is_abandoned else await run_query(farm, jobs.find, job_id)
        if job is None or job.references_key is None:
            raise FarmError("unavailable", "The enrolment was interrupted. Send it again.")
        return (await run_in_threadpool(objects.read_voices, farm.storage, job.references_key))[0]


async def _wait_for_end(http: Request, job_id: str, watch: JobWatch, expiry: float) -> None:
    """Keep the enrolment from expiring until it is over. Raise if no worker comes for it."""
    farm: Farm = http.app.state.farm
    patience = min(WORKER_WAIT_SECONDS, farm.settings.worker_wait_seconds)
    served_at = time.monotonic()
    while True:
        await wait_for_change(http, watch, farm.settings.lease_seconds / _EXTENSIONS_PER_LEASE)
        if watch.is_over:
            return
        await run_query(farm, voices.extend_enrolment, job_id, expiry)
        if (stage := await run_query(farm, voices.missing_worker, job_id)) is None:
            served_at = time.monotonic()
        elif time.monotonic() - served_at >= patience:
            raise FarmError(
                "no_worker",
                f"No {stage} worker ran for {patience:g} s. Start one with "
                f"`stenofarm worker --stage {stage}`, and try again.",
            )


@asynccontextmanager
async def _erasing(farm: Farm, job_id: str) -> AsyncIterator[None]:
    """Erase the enrolment on leaving. After an outage, its cleanup task or the sweep does it."""
    try:
        yield
    finally:
        with CancelScope(shield=True), suppress(*OUTAGE_TYPES):
            await run_query(farm, voices.delete_enrolment, job_id)
            await run_in_threadpool(farm.storage.erase_under, objects.job_prefix(job_id))
