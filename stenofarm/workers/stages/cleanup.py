"""The cleanup stage: remove what an ended job no longer needs, or all of a deleted one."""

from stenofarm.farm import Farm
from stenofarm.models import batches, jobs, pipeline, tasks
from stenofarm.models.database import Session
from stenofarm.models.dialects import dialect_for_job
from stenofarm.models.tables import BATCH_PREFIX, Job
from stenofarm.services import credentials, objects
from stenofarm.services.urls import masked
from stenofarm.workers.process.leases import Lease
from stenofarm.workers.stages.deliver import webhook_in_row
from stenofarm.workers.stages.erase import erase_unkept

ITEMS_PER_TRANSACTION = 10_000


def cleanup(farm: Farm, lease: Lease) -> None:
    claim = lease.claim
    erase = claim.payload["erase"]
    if erase:
        farm.storage.erase_under(objects.job_prefix(claim.job_id))
        _delete_batch_items(farm, lease)
    elif claim.payload.get("webhook"):
        _erase_webhook_credentials(farm, lease)
    else:
        _erase_what_a_retry_needs(farm, lease)
    with farm.database.transaction() as session:
        job, task = tasks.lock_if_leased(session, claim)
        tasks.finish(session, task)
        if erase:
            jobs.delete_rows(session, job, farm.settings.upload_expiry_seconds)
        elif not job.is_batch:
            _move_credentials_out_of_rows(farm, session, job, claim.token)


def _delete_batch_items(farm: Farm, lease: Lease) -> None:
    """Delete a batch's items in short transactions, as one cascade could outlast the lease.

    They need no fence, as nothing revives a deleted batch. A lock would hold up the heartbeat.
    """
    has_more = lease.claim.job_id.startswith(BATCH_PREFIX)
    while has_more:
        lease.progress()
        with farm.database.transaction() as session:
            has_more = batches.delete_items(session, lease.claim.job_id, ITEMS_PER_TRANSACTION)


def _erase_what_a_retry_needs(farm: Farm, lease: Lease) -> None:
    with farm.database.transaction() as session:
        job, _ = tasks.lock_if_leased(session, lease.claim)
        if job.options.erases_recording and job.transcript_key is None:
            jobs.forget_audio(job)
    erase_unkept(farm.storage, job, job.transcript_key)
    farm.storage.delete_under(objects.chunks_prefix(job.id))


def _move_credentials_out_of_rows(farm: Farm, session: Session, job: Job, token: str) -> None:
    """Bring a job from before migration 0007 to the state that a later one has by now."""
    if job.audio_key is None and job.source_credentials_key is None:
        prepare = pipeline.prepare_task(session, job)
        if credentials.source_from_rows(job.audio_url, prepare.payload).is_secret:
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
    job.dialect_data = job.dialect_data and dialect_for_job(job).without_secrets(job.dialect_data)


def _erase_webhook_credentials(farm: Farm, lease: Lease) -> None:
    """Erase them, unless a redelivery has begun since. That one schedules its own erasure."""
    with farm.database.transaction() as session:
        job, _ = tasks.lock_if_leased(session, lease.claim)
        is_done = jobs.is_done_with_webhook(session, job)
    if is_done and job.webhook_credentials_key:
        farm.storage.delete(job.webhook_credentials_key)
