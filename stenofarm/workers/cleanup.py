"""The cleanup stage: remove what an ended job no longer needs, or all of a deleted one."""

from stenofarm import objects
from stenofarm.farm import Farm
from stenofarm.models import erasure, tasks
from stenofarm.workers.leases import Lease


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
            erasure.remove(session, job, farm.settings.upload_expiry_seconds)


def _erase_webhook_credentials(farm: Farm, lease: Lease) -> None:
    """A redelivery that has begun since still needs them, and has them erased in its turn."""
    with farm.database.transaction() as session:
        job, _ = tasks.hold(session, lease.claim)
        is_done = erasure.is_done_with_webhook(session, job)
    if is_done and job.webhook_credentials_key:
        farm.storage.delete(job.webhook_credentials_key)
