"""The erase stage: remove the original of a job that is not to keep it, and complete the job."""

from stenofarm.farm import Farm
from stenofarm.models import jobs, pipeline, tasks
from stenofarm.models.tables import Job
from stenofarm.services import objects
from stenofarm.services.s3 import Storage
from stenofarm.transcript.types import Notice
from stenofarm.workers.process.leases import Lease
from stenofarm.workers.stages.index import index_transcript


def erase(farm: Farm, lease: Lease) -> None:
    claim = lease.claim
    with farm.database.transaction() as session:
        job, _ = tasks.lock_if_leased(session, claim)
        if not job.options.keep_audio:
            jobs.forget_audio(job)
    transcript_key = claim.payload["transcript"]
    erase_unkept(farm.storage, job, transcript_key)
    index_transcript(farm, lease, job, transcript_key)
    with farm.database.transaction() as session:
        warnings = map(Notice.model_validate, claim.payload["warnings"])
        job, task = tasks.lock_if_leased(session, claim)
        pipeline.finish_transcript(session, job, task, transcript_key, warnings)


def erase_unkept(storage: Storage, job: Job, transcript_key: str | None) -> None:
    """Erase the objects that the job's row says are gone, with every version of them.

    Of a redacted job, everything goes that is not named here, whichever attempt wrote it.
    """
    if job.options.redact and (job.redacted_at or job.audio_erased_at):
        kept = {transcript_key, job.audio_key, job.webhook_credentials_key}
        storage.erase_under(objects.job_prefix(job.id), keep=kept)
    elif job.audio_erased_at:
        storage.erase_under(objects.audio_prefix(job.id))
        storage.delete_under(objects.chunks_prefix(job.id))
