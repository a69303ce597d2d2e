"""Builds a job's stitcher: the one way from its stored results to its transcript."""

from collections.abc import Iterable, Sequence

from stenofarm.models.tables import Job
from stenofarm.options import JobOptions
from stenofarm.services import objects
from stenofarm.services.s3 import Storage
from stenofarm.timebase import Span, to_seconds
from stenofarm.transcript.chunks import SpanResult
from stenofarm.transcript.masking import Mask
from stenofarm.transcript.stitching.stitcher import Stitcher
from stenofarm.transcript.types import LACKS_SPEAKERS, Media, Notice


def build_stitcher(
    storage: Storage,
    job: Job,
    script: str | None,
    results: Iterable[SpanResult],
    *,
    partial_length: int | None = None,
    options: JobOptions | None = None,
    masks: Sequence[Mask] | None = None,
) -> Stitcher:
    """Return a stitcher for all of a job, or for its first `partial_length` samples.

    This reads the store, so call it outside a transaction. `script` is `job.script`, a deferred
    column that the caller loads inside one.
    """
    damaged = [Span(*span) for span in job.damaged]
    if partial_length is None:
        length, notices = job.length or 0, diarization_warnings(job)
    else:
        length = partial_length
        damaged = [
            Span(span.start, min(span.end, length)) for span in damaged if span.start < length
        ]
        message = f"This is the first {to_seconds(length)} s of a job that has not completed."
        notices = [Notice(code="partial", message=message)]
    return Stitcher(
        results,
        length=length,
        damaged=damaged,
        model=job.model,
        options=options or job.options,
        script=script,
        media=job_media(job),
        turns=objects.read_turns(storage, job.speakers_key),
        notices=notices,
        is_partial=partial_length is not None,
        masks=masks,
    )


def diarization_warnings(job: Job) -> list[Notice]:
    if job.speakers_error is None:
        unused = job.voices_warning
        return [Notice(code="voices_unused", message=unused)] if unused else []
    if job.options.erases_recording or job.audio_erased_at:
        advice = "The recording is not kept, so submit it again for them."
    else:
        advice = "A retry of the job redoes only that."
    message = f"The speakers could not be told apart. {job.speakers_error} {advice}"
    return [Notice(code=LACKS_SPEAKERS, message=message)]


def job_media(job: Job) -> Media:
    return Media.model_validate(job.media or {})
