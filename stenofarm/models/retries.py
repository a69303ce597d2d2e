"""Takes up a job that has ended, and has whatever the store has lost of it made again."""

from collections.abc import Set

from sqlalchemy.orm import Session

from stenofarm.catalog.auto import AUTO
from stenofarm.errors import FarmError
from stenofarm.models import auto, chunks, speakers, tasks
from stenofarm.models.tables import Job


def has_work_left(job: Job, stored: Set[str]) -> bool:
    """Say if an ended job can be retried. `stored` has the keys of all its objects."""
    is_whole = job.speakers_error is None and job.transcript_key in stored
    return job.status != "completed" or not is_whole


def retry(session: Session, job: Job, stored: Set[str]) -> None:
    """The job is locked. Only what is unfinished or lost is done."""
    must_cut = _forget_lost(session, job, stored)
    if job.audio_key and job.audio_key not in stored and (must_cut or job.length is None):
        message = "The recording is missing from the store. Submit it again."
        raise FarmError("recording_lost", message)
    job.status = "processing" if job.started_at else "queued"
    job.error_code = job.error_message = job.ended_at = job.speakers_error = None
    tasks.cancel_open(session, job, "cleanup")
    if must_cut:
        chunks.cut_again(session, job)
        return
    tasks.reopen(session, job, "prepare", "transcribe", "diarize")
    if job.model == AUTO and job.length is not None:
        auto.choose_or_listen(session, job)
    chunks.settle(session, job)


def _forget_lost(session: Session, job: Job, stored: Set[str]) -> bool:
    """Mark the work whose results are lost as not done. Say if decoded audio must be made again."""
    chunks.forget_lost_results(session, job, stored)
    if job.speakers_key and job.speakers_key not in stored:
        job.speakers_key = None
        return True
    batches = chunks.batches(session, job)
    needed = {batch.key for batch in batches}
    if job.options.diarize and job.speakers_key is None:
        needed.update(speakers.piece_keys(session, job))
    elif job.transcript_key and len(chunks.result_keys(session, job.id)) == len(batches):
        # It has been reviewed before, so stitching it again sends no chunk back.
        return False
    return not needed <= stored
