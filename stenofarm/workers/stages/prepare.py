"""The prepare stage: fetch the recording, cut it, and release the chunks as they come."""

import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, repeat, zip_longest

from stenofarm.audio.recording import Chunk, RawAudio, ReadingOptions, Recording
from stenofarm.catalog.auto import AUTO
from stenofarm.errors import DiskFullError, FarmError, TransientFetchError
from stenofarm.farm import Farm
from stenofarm.models import auto, chunks, failures, jobs, quotas, tasks
from stenofarm.models.tables import Job
from stenofarm.options import JobOptions
from stenofarm.services import credentials, objects
from stenofarm.services.disk import require_room
from stenofarm.services.s3 import PART_BYTES, StoredFile, Upload
from stenofarm.services.urls import masked
from stenofarm.timebase import SAMPLE_RATE, Span, to_samples
from stenofarm.transcript.types import Media
from stenofarm.workers.process.leases import Lease
from stenofarm.workers.stages.fetch import fetch

# From this length, the first chunk leads in a task of its own, so that words come within seconds.
LONG_RECORDING = to_samples(20 * 60)

# Jobs that were accepted may decode into the disk's reserve, leaving this share of it. A rerun
# decodes from the start, and so waits for more room than stopped it.
_SPARED, _SPARED_TO_BEGIN = 0.5, 0.6

# A chunk's samples, and its channel unless they are mixed.
_Place = tuple[Span, int | None]


def prepare(farm: Farm, lease: Lease) -> None:
    with farm.database.transaction() as session:
        job, _ = tasks.hold(session, lease.claim)
        if job.audio_key is None:
            jobs.start(session, job.id)
        else:
            require_room(farm.settings, 0, _SPARED_TO_BEGIN)
            job.error_message = None
        batches = chunks.batches(session, job)
    if job.audio_key is None:
        job = _fetch_and_store(farm, lease, job)
    stored = StoredFile(farm.storage, job.audio_key or "", job.audio_bytes or 0)
    max_length = to_samples(farm.settings.max_duration_seconds)
    options = _reading_options(job.options)
    with io.BufferedReader(stored) as file, Recording(file, max_length, options) as recording:
        if len(recording.tracks) > 1:
            stored.share()
        count = _cut(farm, lease, recording, batches)
        # An upload that went straight to the store has not been hashed yet.
        sha256 = job.audio_sha256 or _verified(stored.sha256(lease.progress), lease)
    with farm.database.transaction() as session:
        job, task = tasks.hold(session, lease.claim)
        job.audio_sha256 = sha256
        if count < sum(len(batch.spans) for batch in batches):
            chunks.withdraw(session, job, count)
        media = Media(track=recording.track, channels=recording.channels, notices=recording.notices)
        chunks.finish_cutting(session, job, task, recording.length, recording.damaged, media)
        if job.model == AUTO:
            auto.choose_or_listen(session, job)


def _reading_options(options: JobOptions) -> ReadingOptions:
    raw = None
    if options.encoding:
        # Only G.722 may come without a rate, as it has just the one.
        rate = options.sample_rate or SAMPLE_RATE
        raw = RawAudio(options.encoding, rate, options.channel_count or 1)
    return ReadingOptions(options.audio_track, options.channels == "separate", options.vad, raw)


def _places(spans: Sequence[Span], channels: Sequence[int]) -> list[_Place]:
    return list(zip_longest(spans, channels))


def _fetch_and_store(farm: Farm, lease: Lease, job: Job) -> Job:
    """A URL may give other audio next time, so a rerun must read our copy."""
    if job.source_credentials_key:
        source = credentials.load(farm.storage, job.source_credentials_key, "audio_url")
    else:
        source = credentials.source_in_rows(job.audio_url, lease.claim.payload)
    blocks = _while_room(farm, job.tenant, fetch(farm, source.url, source.headers))
    key = objects.audio_key(job.id, lease.claim.token)
    upload = objects.write_whole(farm.storage, key, lease.following(blocks))
    try:
        job = _record(farm, lease, upload)
    except FarmError:
        upload.discard()
        raise
    if job.source_credentials_key:
        farm.storage.delete(job.source_credentials_key)
    return job


def _record(farm: Farm, lease: Lease, upload: Upload) -> Job:
    with farm.database.transaction() as session:
        job, task = tasks.hold(session, lease.claim)
        # Other recordings may have taken the room during the download.
        most = quotas.most_stored(session, job.tenant, farm.settings)
        quotas.check_stored(session, job.tenant, most, upload.size)
        job.audio_key, job.audio_bytes, job.audio_sha256 = upload.key, upload.size, upload.sha256
        failures.forget_fetch_failures(job, task)
        job.audio_url = masked(job.audio_url)
        task.payload = {name: value for name, value in task.payload.items() if name != "headers"}
    return job


def _while_room(farm: Farm, tenant: str, blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Pass a download on, for as long as the disk and the tenant's limit have room for it."""
    with farm.database.transaction() as session:
        most = quotas.most_stored(session, tenant, farm.settings)
        room, size = quotas.check_stored(session, tenant, most), 0
    for block in blocks:
        try:
            require_room(farm.settings, size % PART_BYTES + len(block))
        except DiskFullError as error:
            # Waiting without end would download the same start again and again.
            raise TransientFetchError(error.code, error.message) from None
        size += len(block)
        if size > room:
            raise quotas.over_storage_limit(most)
        yield block


def _verified(sha256: str, lease: Lease) -> str:
    if lease.claim.payload.get("sha256") not in (None, sha256):
        raise FarmError(
            "upload_corrupt",
            "The parts that were uploaded do not have the declared sha256. The file may have "
            "changed meanwhile: upload it again.",
        )
    return sha256


def _cut(farm: Farm, lease: Lease, recording: Recording, batches: Sequence[chunks.Batch]) -> int:
    """Give the number of chunks. The `batches` of an earlier run stand while this one agrees.

    Another release or another processor may cut at other samples.
    """
    released = [place for batch in batches for place in _places(batch.spans, batch.channels)]
    keys = [batch.key for batch in batches for _ in batch.spans]
    # A rerun groups chunks as the first run's objects do. Its tasks may have been split since.
    is_long = (recording.estimated_length or LONG_RECORDING) >= LONG_RECORDING
    lead = keys.count(keys[0]) == 1 if keys else is_long
    prefix = objects.chunks_prefix(lease.claim.job_id)
    stored = set(farm.storage.keys_under(prefix) if batches else ())
    stream = recording.chunks(lambda _: lease.progress())
    count = 0
    for size in chain([1, chunks.PER_TASK - 1] if lead else [], repeat(chunks.PER_TASK)):
        if not (group := list(islice(stream, size))):
            break
        before = released[count : count + size]
        if before != [(chunk.span, chunk.channel) for chunk in group]:
            _release(farm, lease, count, group, recording.estimated_length, replacing=bool(before))
            released = []
        elif keys[count] not in stored:
            _store(farm, keys[count], group)
        count += len(group)
    return count


def _store(farm: Farm, key: str, group: Sequence[Chunk]) -> None:
    pcm = b"".join(chunk.samples.astype("<i2", copy=False).data for chunk in group)
    require_room(farm.settings, len(pcm), _SPARED)
    farm.storage.put(key, pcm)


def _release(
    farm: Farm,
    lease: Lease,
    first_chunk: int,
    group: Sequence[Chunk],
    length: int | None,
    replacing: bool,
) -> None:
    key = objects.chunks_key(lease.claim.job_id, first_chunk, lease.claim.token)
    _store(farm, key, group)
    channels = [chunk.channel for chunk in group if chunk.channel is not None]
    batch = chunks.Batch(key, 0, [chunk.span for chunk in group], channels)
    # A container that states no length, or too short a one, gives no basis for progress.
    reached = group[-1].span.end
    cut_share = reached / length if length and reached <= length else 0.0
    with farm.database.transaction() as session:
        job, _ = tasks.hold(session, lease.claim)
        if replacing:
            chunks.withdraw(session, job, first_chunk)
        chunks.release(session, job, first_chunk, batch, cut_share)
