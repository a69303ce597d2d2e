"""An enrolment's first stage: decode its clip, or one speaker's part of a completed job."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from botocore.exceptions import ClientError

from stenofarm.audio.chunking import Chunk
from stenofarm.audio.pcm import Pcm
from stenofarm.errors import FarmError
from stenofarm.farm import Farm
from stenofarm.models import jobs, tasks, voices
from stenofarm.models.chunks import ChunkBatch
from stenofarm.models.tables import Job
from stenofarm.models.transcripts import TranscriptSource
from stenofarm.models.voices import MAX_CLIP_SECONDS, Enrolment
from stenofarm.services import objects
from stenofarm.services.s3 import is_missing
from stenofarm.timebase import Span, to_samples
from stenofarm.transcript.stitching.segments import Fields
from stenofarm.workers.process.leases import Lease
from stenofarm.workers.stages.chunk_audio import SAMPLE_BYTES, encode_chunks
from stenofarm.workers.stages.prepare import open_recording

# Of a job's speaker, with its pauses.
_ENOUGH_SPEECH = to_samples(60)
# A shorter segment is more often given to the wrong speaker, so it is used only to fill up.
_LONG_SEGMENT = to_samples(1.5)
_MAX_LISTED_SPEAKERS = 30
# The usual messages of these errors name settings and options that only a job has.
_CLIP_MESSAGES = {
    "too_long": f"The clip is longer than {MAX_CLIP_SECONDS} s. Send some 20 s of the one voice.",
    "not_media": "The clip is not audio or video that FFmpeg can read. Check that it plays, or "
    "send it in a format such as WAV, MP3 or MP4.",
}


class _Excerpt(NamedTuple):
    start: int
    end: int
    channel: int | None


def extract(farm: Farm, lease: Lease) -> None:
    claim, enrolment = lease.claim, Enrolment.from_payload(lease.claim.payload)
    with farm.database.transaction() as session:
        job, _ = tasks.lock_if_leased(session, claim)
        source = jobs.find(session, enrolment.job_id, job.tenant) if enrolment.job_id else None
    if enrolment.speaker is None:
        pcm = _decode_clip(farm, lease, job)
    elif source is None:
        raise FarmError("not_found", "The job has just been deleted. Enrol from a clip instead.")
    elif source.audio_state != "original":
        raise jobs.audio_erased_error(source, "Enrol from a clip instead.")
    else:
        pcm = _decode_speaker(farm, lease, source, enrolment.speaker)
    batch = ChunkBatch(
        objects.chunks_key(job.id, 0, claim.token), 0, [Span(0, len(pcm) // SAMPLE_BYTES)]
    )
    farm.storage.put(batch.key, pcm)
    with farm.database.transaction() as session:
        voices.finish_extract(session, *tasks.lock_if_leased(session, claim), batch.to_payload())


def _decode_clip(farm: Farm, lease: Lease, job: Job) -> bytes:
    limit = to_samples(MAX_CLIP_SECONDS)
    try:
        with _chunks(farm, lease, job, limit) as chunks:
            return encode_chunks(_cut(chunks, [_Excerpt(0, limit, None)]))
    except FarmError as error:
        raise FarmError(error.code, _CLIP_MESSAGES.get(error.code, error.message)) from None


def _decode_speaker(farm: Farm, lease: Lease, job: Job, speaker: str) -> bytes:
    segments = TranscriptSource(farm.database, farm.storage, job).segment_fields()
    excerpts = _choose_excerpts(lease.with_progress(segments), speaker)
    message = "The job's recording is missing from the store. Enrol from a clip instead."
    with _if_missing(FarmError("recording_lost", message)), _chunks(farm, lease, job) as chunks:
        return encode_chunks(_cut(chunks, excerpts))


def _choose_excerpts(segments: Iterable[Fields], speaker: str) -> list[_Excerpt]:
    """Return the speaker's first segments in order, so that a long recording is not all decoded."""
    long: list[_Excerpt] = []
    short: list[_Excerpt] = []
    others: dict[str, None] = {}
    for segment in segments:
        if (label := segment.get("speaker")) == speaker:
            start, end = to_samples(segment["start"]), to_samples(segment["end"])
            kind = long if end - start >= _LONG_SEGMENT else short
            if _total_length(kind) < _ENOUGH_SPEECH:
                kind.append(_Excerpt(start, end, segment.get("channel")))
            if _total_length(long) >= _ENOUGH_SPEECH:
                break
        elif label:
            others[label] = None
    if not long and not short:
        raise _no_such_speaker_error(speaker, list(others))
    while short and _total_length(long) < _ENOUGH_SPEECH:
        long.append(short.pop(0))
    return sorted(long, key=lambda excerpt: excerpt.start)


def _total_length(excerpts: Iterable[_Excerpt]) -> int:
    return sum(excerpt.end - excerpt.start for excerpt in excerpts)


def _no_such_speaker_error(speaker: str, labels: Sequence[str]) -> FarmError:
    if labels:
        advice = f"Choose from {', '.join(labels[:_MAX_LISTED_SPEAKERS])}."
    else:
        advice = "It has no speakers: submit the recording with diarize=true."
    return FarmError("no_such_speaker", f"The transcript has no speaker {speaker!r}. {advice}")


def _cut(chunks: Iterable[Chunk], excerpts: Sequence[_Excerpt]) -> Iterator[Pcm]:
    """Yield the chunks' samples that lie in the excerpts, once each, though chunks may overlap."""
    last_end = max(excerpt.end for excerpt in excerpts)
    cut_until: dict[int | None, int] = {}
    for chunk in chunks:
        if chunk.span.start >= last_end:
            return
        for excerpt in excerpts:
            start = max(excerpt.start, chunk.span.start, cut_until.get(chunk.channel, 0))
            end = min(excerpt.end, chunk.span.end)
            if excerpt.channel == chunk.channel and start < end:
                cut_until[chunk.channel] = end
                yield chunk.samples[start - chunk.span.start : end - chunk.span.start]


@contextmanager
def _chunks(
    farm: Farm, lease: Lease, job: Job, max_length: int | None = None
) -> Iterator[Iterator[Chunk]]:
    with open_recording(farm, job, max_length) as (_, recording):
        yield recording.chunks(lambda _: lease.progress())


@contextmanager
def _if_missing(error: FarmError) -> Iterator[None]:
    try:
        yield
    except ClientError as cause:
        if is_missing(cause):
            raise error from None
        raise
