"""The prepare stage: fetch the recording, cut it, and release the chunks as they come."""

import tempfile
from collections.abc import Sequence
from itertools import count, islice
from pathlib import Path
from typing import BinaryIO

from stenofarm import objects
from stenofarm.audio.recording import Chunk, Recording
from stenofarm.choice import AUTO
from stenofarm.farm import Farm
from stenofarm.models import auto, chunks, jobs, tasks
from stenofarm.storage import Upload
from stenofarm.workers.fetch import fetch
from stenofarm.workers.leases import Lease


def prepare(farm: Farm, lease: Lease) -> None:
    with farm.database.transaction() as session:
        job, _ = tasks.hold(session, lease.claim)
        if job.audio_key is None:
            jobs.start(session, job.id)
    # Some containers keep their index at the end, so decoding needs a file. This one has no
    # name, and so nothing is left behind by a crash.
    with tempfile.TemporaryFile() as scratch:
        if job.audio_key is None:
            _fetch_and_store(farm, lease, job.audio_url or "", scratch)
        else:
            for block in farm.storage.read(job.audio_key):
                scratch.write(block)
                lease.progress()
        scratch.flush()
        scratch.seek(0)
        with Recording(Path(f"/dev/fd/{scratch.fileno()}")) as recording:
            _cut(farm, lease, recording)


def _fetch_and_store(farm: Farm, lease: Lease, url: str, scratch: BinaryIO) -> None:
    """A URL may give other audio next time, so a rerun must read our copy."""
    upload = Upload(farm.storage, objects.audio_key(lease.claim.job_id, lease.claim.token))
    try:
        for block in fetch(farm, url):
            scratch.write(block)
            upload.write(block)
            lease.progress()
        upload.finish()
    except Exception:
        upload.discard()
        raise
    with farm.database.transaction() as session:
        job, _ = tasks.hold(session, lease.claim)
        job.audio_key, job.audio_bytes, job.audio_sha256 = upload.key, upload.size, upload.sha256


def _cut(farm: Farm, lease: Lease, recording: Recording) -> None:
    stream = recording.chunks(lambda _: lease.progress())
    for first_chunk in count(step=chunks.PER_TASK):
        group = list(islice(stream, chunks.PER_TASK))
        if not group:
            break
        _release(farm, lease, first_chunk, group, recording.estimated_length)
    with farm.database.transaction() as session:
        job, task = tasks.hold(session, lease.claim)
        chunks.finish_cutting(session, job, task, recording.length, recording.damaged)
        if job.model == AUTO:
            auto.choose_or_listen(session, job)


def _release(
    farm: Farm, lease: Lease, first_chunk: int, group: Sequence[Chunk], length: int | None
) -> None:
    key = objects.chunks_key(lease.claim.job_id, first_chunk)
    farm.storage.put(key, b"".join(chunk.samples.astype("<i2").tobytes() for chunk in group))
    batch = chunks.Batch(key, 0, [chunk.span for chunk in group])
    # A container that states no length, or too short a one, gives no basis for progress.
    reached = group[-1].span.end
    cut_share = reached / length if length and reached <= length else 0.0
    with farm.database.transaction() as session:
        job, _ = tasks.hold(session, lease.claim)
        chunks.release(session, job, first_chunk, batch, cut_share)
