"""The prepare stage: fetch the recording, cut it, and release the chunks as they come."""

import io
from collections.abc import Sequence
from itertools import chain, islice, repeat

from stenofarm import objects
from stenofarm.audio.recording import Chunk, Recording
from stenofarm.choice import AUTO
from stenofarm.errors import PermanentError
from stenofarm.farm import Farm
from stenofarm.models import auto, chunks, jobs, tasks
from stenofarm.models.tables import Job
from stenofarm.timebase import Span, to_samples
from stenofarm.workers.fetch import fetch
from stenofarm.workers.leases import Lease
from stenofarm.workers.stored_file import StoredFile

# From this length, the first chunk leads in a task of its own, so that words come within seconds.
LONG_RECORDING = to_samples(20 * 60)


def prepare(farm: Farm, lease: Lease) -> None:
    with farm.database.transaction() as session:
        job, _ = tasks.hold(session, lease.claim)
        if job.audio_key is None:
            jobs.start(session, job.id)
        batches = chunks.batches(session, job)
        released = [span for batch in batches for span in batch.spans]
    if job.audio_key is None:
        job = _fetch_and_store(farm, lease, job.audio_url or "")
    stored = StoredFile(farm.storage, job.audio_key or "", job.audio_bytes or 0)
    max_length = to_samples(farm.settings.max_duration_seconds)
    with io.BufferedReader(stored) as file, Recording(file, max_length) as recording:
        # A rerun groups chunks as the first run did, whichever release made that.
        is_long = (recording.estimated_length or LONG_RECORDING) >= LONG_RECORDING
        lead = len(batches[0].spans) == 1 if batches else is_long
        count = _cut(farm, lease, recording, released, lead)
        # An upload that went straight to the store has not been hashed yet.
        sha256 = job.audio_sha256 or _verified(stored.sha256(lease.progress), lease)
    with farm.database.transaction() as session:
        job, task = tasks.hold(session, lease.claim)
        job.audio_sha256 = sha256
        if count < len(released):
            chunks.withdraw(session, job, count)
        chunks.finish_cutting(session, job, task, recording.length, recording.damaged)
        if job.model == AUTO:
            auto.choose_or_listen(session, job)


def _fetch_and_store(farm: Farm, lease: Lease, url: str) -> Job:
    """A URL may give other audio next time, so a rerun must read our copy."""
    key = objects.audio_key(lease.claim.job_id, lease.claim.token)
    upload = objects.write_whole(farm.storage, key, lease.following(fetch(farm, url)))
    with farm.database.transaction() as session:
        job, _ = tasks.hold(session, lease.claim)
        job.audio_key, job.audio_bytes, job.audio_sha256 = upload.key, upload.size, upload.sha256
    return job


def _verified(sha256: str, lease: Lease) -> str:
    if lease.claim.payload.get("sha256") not in (None, sha256):
        raise PermanentError(
            "upload_corrupt",
            "The parts that were uploaded do not have the declared sha256. The file may have "
            "changed meanwhile: upload it again.",
        )
    return sha256


def _cut(farm: Farm, lease: Lease, recording: Recording, released: list[Span], lead: bool) -> int:
    """Give the number of chunks. What an earlier run `released` stands while this one agrees.

    Another release or another processor may cut at other samples.
    """
    stream = recording.chunks(lambda _: lease.progress())
    count = 0
    for size in chain([1, chunks.PER_TASK - 1] if lead else [], repeat(chunks.PER_TASK)):
        if not (group := list(islice(stream, size))):
            break
        before = released[count : count + size]
        if before != [chunk.span for chunk in group]:
            _release(farm, lease, count, group, recording.estimated_length, replacing=bool(before))
            released = []
        count += len(group)
    return count


def _release(
    farm: Farm,
    lease: Lease,
    first_chunk: int,
    group: Sequence[Chunk],
    length: int | None,
    replacing: bool,
) -> None:
    key = objects.chunks_key(lease.claim.job_id, first_chunk, lease.claim.token)
    farm.storage.put(key, b"".join(chunk.samples.astype("<i2", copy=False).data for chunk in group))
    batch = chunks.Batch(key, 0, [chunk.span for chunk in group])
    # A container that states no length, or too short a one, gives no basis for progress.
    reached = group[-1].span.end
    cut_share = reached / length if length and reached <= length else 0.0
    with farm.database.transaction() as session:
        job, _ = tasks.hold(session, lease.claim)
        if replacing:
            chunks.withdraw(session, job, first_chunk)
        chunks.release(session, job, first_chunk, batch, cut_share)
