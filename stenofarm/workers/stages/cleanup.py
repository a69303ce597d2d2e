"""The cleanup stage: remove what an ended job no longer needs, or all of a deleted one."""

from stenofarm.farm import Farm
from stenofarm.models import assemblyai, chunks, jobs, tasks
from stenofarm.models.database import Session
from stenofarm.models.tables import Job
from stenofarm.services import credentials, objects
from stenofarm.services.urls import masked
from stenofarm.workers.process.leases import Lease
from stenofarm.workers.stages.deliver import webhook_in_row


def cleanup(farm: Farm, lease: Lease) -> None:
    claim = lease.claim
    erase = claim.payload["erase"]
    if erase:
        farm.storage.erase_under(objects.job_prefix(claim.job_id))
    elif claim.payload.get("webhook"):
        _erase_webhook_credentials(farm, lease)
    else:
        farm.storage.delete_under(objects.chunks_prefix(claim.job_id))
    with farm.database.transaction() as session:
        job, task = tasks.hold(session, claim)
        tasks.finish(session, task)
        if erase:
            jobs.remove(session, job, farm.settings.upload_expiry_seconds)
        else:
            _take_credentials_from_rows(farm, session, job, claim.token)


def _take_credentials_from_rows(farm: Farm, session: Session, job: Job, token: str) -> None:
    """Leave a job from before migration 0007 as a later one would be by now."""
    if job.audio_key is None and job.source_credentials_key is None:
        prepare = chunks.prepare_task(session, job)
        if credentials.source_in_rows(job.audio_url, prepare.payload).is_secret:
            # No object has this key, so a retry is told that they were erased.
            job.source_credentials_key = objects.source_credentials_key(job.id, token)
            job.audio_url, prepare.payload = masked(job.audio_url), {}
    if job.webhook_credentials_key is None:
        webhook = webhook_in_row(job)
        if webhook.is_secret:
            job.webhook_credentials_key = objects.webhook_credentials_key(job.id, token)
            credentials.store(farm.storage, job.webhook_credentials_key, webhook)
            job.webhook_url = masked(job.webhook_url)
            jobs.expire_webhook_credentials(session, job)
    job.dialect_data = assemblyai.without_credentials(job.dialect_data)


def _erase_webhook_credentials(farm: Farm, lease: Lease) -> None:
    """A redelivery that has begun since still needs them, and has them erased in its turn."""
    with farm.database.transaction() as session:
        job, _ = tasks.hold(session, lease.claim)
        is_done = jobs.is_done_with_webhook(session, job)
    if is_done and job.webhook_credentials_key:
        farm.storage.delete(job.webhook_credentials_key)
