"""The cleanup stage: remove a completed job's chunk audio, or all that is left of a deleted one."""

from stenofarm import objects
from stenofarm.farm import Farm
from stenofarm.models import jobs, tasks
from stenofarm.workers.leases import Lease


def cleanup(farm: Farm, lease: Lease) -> None:
    claim = lease.claim
    erase = claim.payload["erase"]
    prefix = objects.job_prefix if erase else objects.chunks_prefix
    farm.storage.delete_under(prefix(claim.job_id))
    with farm.database.transaction() as session:
        job, task = tasks.hold(session, claim)
        if erase:
            jobs.remove(session, job)
        else:
            task.state = "done"
