"""Retrying an ended job"""

from collections.abc import Set

from sqlalchemy.orm import Session

from stenofarm.catalog.auto import AUTO
from stenofarm.errors import FarmError
from stenofarm.models import chunks, pipeline, stages, tasks
from stenofarm.models.stages import SKIPPABLE
from stenofarm.models.tables import Job


def has_work_left(job: Job, stored: Set[str]) -> bool:
    """Return whether an ended job has work left. `stored` has the keys of all its objects."""
    return job.status != "completed" or stages.any_skipped(job) or job.transcript_key not in stored


def retry(session: Session, job: Job, stored: Set[str]) -> None:
    """Resume an ended job, redoing only what is unfinished or missing from the `stored` keys."""
    must_decode = _reset_lost_work(session, job, stored)
    if job.audio_key and job.audio_key not in stored and (must_decode or job.length is None):
        message = "The recording is missing from the store. Submit it again."
        raise FarmError("recording_lost", message)
    job.status = "processing" if job.started_at else "queued"
    job.error_code = job.error_message = job.ended_at = None
    for skippable in SKIPPABLE.values():
        setattr(job, skippable.error_attribute, None)
    tasks.cancel_open(session, job, "cleanup")
    if must_decode:
        # `finish_prepare` resumes the other tasks.
        task = pipeline.prepare_task(session, job)
        task.state, task.payload = "cancelled", {**task.payload, "restore": True}
        tasks.reopen(session, job, "prepare")
        return
    # The stages after transcribe are enqueued anew, and those before or beside it resume.
    transcribe, before_reduce = stages.STAGES["transcribe"], stages.upstream("reduce")
    resumed = (s.name for s in before_reduce if transcribe not in stages.upstream(s.name))
    tasks.reopen(session, job, *resumed)
    if job.model == AUTO and job.length is not None:
        pipeline.choose_model(session, job)
    pipeline.advance_job(session, job, "transcribe")


def _reset_lost_work(session: Session, job: Job, stored: Set[str]) -> bool:
    """Mark the work whose results are lost as not done. Return whether prepare must run again."""
    chunks.reset_lost_results(session, job, stored)
    if job.speakers_key and job.speakers_key not in stored:
        job.speakers_key = None
        return True
    batches = chunks.list_batches(session, job)
    needed = {batch.key for batch in batches}
    if job.options.diarize and job.speakers_key is None:
        needed.update(pipeline.embedding_keys(session, job))
    elif job.transcript_key and len(chunks.result_keys(session, job.id)) == len(batches):
        # Its languages were reviewed before, so stitching it again requeues no chunk.
        return False
    return not needed <= stored
