"""The prepare stage: fetch and decode the recording, and enqueue its chunks as they are found."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice, repeat, zip_longest

from stenofarm.audio.chunking import Chunk
from stenofarm.audio.decode.demux import RawAudio
from stenofarm.audio.recording import ReadingOptions, Recording
from stenofarm.errors import DiskFullError, FarmError, TransientFetchError
from stenofarm.farm import Farm
from stenofarm.models import chunks, failures, jobs, pipeline, quotas, tasks
from stenofarm.models.tables import Job
from stenofarm.options import JobOptions
from stenofarm.services import credentials, objects
from stenofarm.services.disk import require_free_space
from stenofarm.services.s3 import PART_BYTES, ObjectReader, ObjectWriter
from stenofarm.services.urls import masked
from stenofarm.timebase import SAMPLE_RATE, Span, to_samples, to_seconds
from stenofarm.transcript.stitching.speakers import Turn, encode_turns
from stenofarm.transcript.types import Media
from stenofarm.workers.process.leases import Lease
from stenofarm.workers.stages.chunk_audio import encode_chunks
from stenofarm.workers.stages.fetch import fetch

# From this length, the first chunk gets a task of its own, so that words come within seconds.
LONG_RECORDING = to_samples(20 * 60)

# Accepted jobs may decode into the disk's reserve, down to this share of it. A rerun decodes from
# the start, and so waits for more free space than stopped it.
MIN_RESERVE, _MIN_RESERVE_TO_START = 0.5, 0.6

# A chunk's samples, and its channel unless they are downmixed.
_ChunkBounds = tuple[Span, int | None]


def prepare(farm: Farm, lease: Lease) -> None:
    with farm.database.transaction() as session:
        job, _ = tasks.lock_if_leased(session, lease.claim)
        if job.audio_key is None:
            jobs.start(session, job.id)
        else:
            require_free_space(farm.settings, 0, _MIN_RESERVE_TO_START)
            job.error_message = None
        batches = chunks.list_batches(session, job)
    if job.audio_key is None:
        job = _fetch_and_store(farm, lease, job)
    max_length = to_samples(farm.settings.max_duration_seconds)
    opened = open_recording(farm, job, max_length, channel_activity=job.options.diarize)
    with opened as (stored, recording):
        count = _chunk_recording(farm, lease, recording, job.options, batches)
        length = recording.whole_length(lease.progress)
        _require_start_within(job.options, length)
        # An upload that went straight to the store has not been hashed yet.
        sha256 = job.audio_sha256 or _verified(stored.sha256(lease.progress), lease)
    activity_key = _store_channel_activity(farm, lease, recording)
    with farm.database.transaction() as session:
        job, task = tasks.lock_if_leased(session, lease.claim)
        job.audio_sha256, task.result_key = sha256, activity_key
        if count < sum(len(batch.spans) for batch in batches):
            chunks.drop_from(session, job, count)
        media = Media(
            track=recording.track,
            channels=recording.channels,
            notices=recording.notices,
            is_cropped=bool(job.options.time_range),
        )
        pipeline.finish_prepare(session, job, task, length, recording.damaged, media)


@contextmanager
def open_recording(
    farm: Farm, job: Job, max_length: int | None, channel_activity: bool = False
) -> Iterator[tuple[ObjectReader, Recording]]:
    """Open a job's recording in the store, to be read as its options say."""
    stored = ObjectReader(farm.storage, job.audio_key or "", job.audio_bytes or 0)
    options = replace(_reading_options(job.options), channel_activity=channel_activity)
    with io.BufferedReader(stored) as file, Recording(file, max_length, options) as recording:
        if len(recording.tracks) > 1:
            stored.enlarge_cache()
        yield stored, recording


def _reading_options(options: JobOptions) -> ReadingOptions:
    raw = None
    if options.encoding:
        # Only G.722 may come without a rate, as it has just the one.
        rate = options.sample_rate or SAMPLE_RATE
        raw = RawAudio(options.encoding, rate, options.channel_count or 1)
    is_separate = options.channels == "separate"
    return ReadingOptions(
        options.audio_track, is_separate, options.vad, raw, time_range=options.time_range
    )


def _require_start_within(options: JobOptions, length: int) -> None:
    if options.start and not options.part_of(length).length:
        raise FarmError(
            "invalid_option",
            f"start: {options.start:.10g} s is not before the recording's end, which is at "
            f"{to_seconds(length)} s. Submit it again with an earlier start.",
        )


def _expected_part(recording: Recording, options: JobOptions) -> Span | None:
    """Return what is to be chunked, if the container or the option `end` says where that ends."""
    length = recording.estimated_length or to_samples(options.end or 0)
    return options.part_of(length) if length else None


def _store_channel_activity(farm: Farm, lease: Lease, recording: Recording) -> str | None:
    """Store who speaks on which channel, if each party has its own, and return the key."""
    if not (speech := recording.speech_by_channel()):
        return None
    spans = sorted((span, channel) for channel, own in speech.items() for span in own)
    turns = [Turn(span.start, span.end, channel, channel) for span, channel in spans]
    key = objects.channel_activity_key(lease.claim.job_id, lease.claim.token)
    farm.storage.put(key, encode_turns(turns))
    return key


def _bounds(spans: Sequence[Span], channels: Sequence[int]) -> list[_ChunkBounds]:
    return list(zip_longest(spans, channels))


def _fetch_and_store(farm: Farm, lease: Lease, job: Job) -> Job:
    """Copy `audio_url` into the store. It may serve other audio later, so reruns read the copy."""
    if job.source_credentials_key:
        source = credentials.load(farm.storage, job.source_credentials_key, "audio_url")
    else:
        source = credentials.source_from_rows(job.audio_url, lease.claim.payload)
    blocks = _within_limits(farm, job.tenant, fetch(farm, source.url, source.headers))
    key = objects.audio_key(job.id, lease.claim.token)
    upload = objects.write_whole(farm.storage, key, lease.with_progress(blocks))
    try:
        job = _record_download(farm, lease, upload)
    except FarmError:
        upload.discard()
        raise
    if job.source_credentials_key:
        farm.storage.delete(job.source_credentials_key)
    return job


def _record_download(farm: Farm, lease: Lease, upload: ObjectWriter) -> Job:
    with farm.database.transaction() as session:
        job, task = tasks.lock_if_leased(session, lease.claim)
        # Other recordings may have taken the room during the download.
        limit = quotas.storage_limit(session, job.tenant, farm.settings)
        quotas.check_storage(session, job.tenant, limit, upload.size)
        job.audio_key, job.audio_bytes, job.audio_sha256 = upload.key, upload.size, upload.sha256
        failures.reset_fetch_attempts(job, task)
        job.audio_url = masked(job.audio_url)
        task.payload = {name: value for name, value in task.payload.items() if name != "headers"}
    return job


def _within_limits(farm: Farm, tenant: str, blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield a download's blocks, and raise once the disk or the tenant's quota is full."""
    with farm.database.transaction() as session:
        limit = quotas.storage_limit(session, tenant, farm.settings)
        room, size = quotas.check_storage(session, tenant, limit), 0
    for block in blocks:
        try:
            require_free_space(farm.settings, size % PART_BYTES + len(block))
        except DiskFullError as error:
            # Waiting without end would download the same start again and again.
            raise TransientFetchError(error.code, error.message) from None
        size += len(block)
        if size > room:
            raise quotas.storage_limit_error(limit)
        yield block


def _verified(sha256: str, lease: Lease) -> str:
    if lease.claim.payload.get("sha256") not in (None, sha256):
        raise FarmError(
            "upload_corrupt",
            "The parts that were uploaded do not have the declared sha256. The file may have "
            "changed meanwhile: upload it again.",
        )
    return sha256


def _chunk_recording(
    farm: Farm,
    lease: Lease,
    recording: Recording,
    options: JobOptions,
    batches: Sequence[chunks.ChunkBatch],
) -> int:
    """Store and enqueue the recording's chunks in batches, and return the number of chunks.

    The `batches` of an earlier run are kept up to the first whose bounds differ: another release or
    another CPU may split at other samples.
    """
    enqueued = [bounds for batch in batches for bounds in _bounds(batch.spans, batch.channels)]
    keys = [batch.key for batch in batches for _ in batch.spans]
    # A rerun groups chunks as the first run's objects do. Its tasks may have been split since.
    part = _expected_part(recording, options)
    is_long = part is None or part.length >= LONG_RECORDING
    has_lone_first = keys.count(keys[0]) == 1 if keys else is_long
    prefix = objects.chunks_prefix(lease.claim.job_id)
    stored = set(farm.storage.keys_under(prefix) if batches else ())
    stream = recording.chunks(lambda _: lease.progress())
    count = 0
    for size in chain([1, chunks.PER_TASK - 1] if has_lone_first else [], repeat(chunks.PER_TASK)):
        if not (group := list(islice(stream, size))):
            break
        before = enqueued[count : count + size]
        if before != [(chunk.span, chunk.channel) for chunk in group]:
            part = _expected_part(recording, options)
            _enqueue_batch(farm, lease, count, group, part, replacing=bool(before))
            enqueued = []
        elif keys[count] not in stored:
            _store_batch(farm, keys[count], group)
        count += len(group)
    return count


def _store_batch(farm: Farm, key: str, group: Sequence[Chunk]) -> None:
    pcm = encode_chunks(chunk.samples for chunk in group)
    require_free_space(farm.settings, len(pcm), MIN_RESERVE)
    farm.storage.put(key, pcm)


def _enqueue_batch(
    farm: Farm,
    lease: Lease,
    first_chunk: int,
    group: Sequence[Chunk],
    part: Span | None,
    replacing: bool,
) -> None:
    key = objects.chunks_key(lease.claim.job_id, first_chunk, lease.claim.token)
    _store_batch(farm, key, group)
    channels = [chunk.channel for chunk in group if chunk.channel is not None]
    batch = chunks.ChunkBatch(key, 0, [chunk.span for chunk in group], channels)
    # A container that states no length, or too short a one, gives no basis for progress.
    reached = group[-1].span.end
    chunked_fraction = (reached - part.start) / part.length if part and reached <= part.end else 0.0
    with farm.database.transaction() as session:
        job, _ = tasks.lock_if_leased(session, lease.claim)
        if replacing:
            chunks.drop_from(session, job, first_chunk)
        chunks.enqueue(session, job, first_chunk, batch, chunked_fraction)
