"""The cleanup stage: remove a completed job's chunk audio, or all that is left of a deleted one."""

from stenofarm import objects
from stenofarm.farm import Farm
from stenofarm.models import erasure, tasks
from stenofarm.workers.leases import Lease


def cleanup(farm: Farm, lease: Lease) -> None:
    claim = lease.claim
    erase = claim.payload["erase"]
    if erase:
        farm.storage.erase_under(objects.job_prefix(claim.job_id))
    else:
        farm.storage.delete_under(objects.chunks_prefix(claim.job_id))
    with farm.database.transaction() as session:
        job, task = tasks.hold(session, claim)
        tasks.finish(session, task)
        if erase:
            erasure.remove(session, job, farm.settings.upload_expiry_seconds)
