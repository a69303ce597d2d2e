"""One step of a batch's task, which then requeues itself until the batch has ended.

The whole source is listed first, since progress needs the total, and an output's name depends on
the keys beside it. From then on each step writes the outputs of the jobs that have ended, and
starts more items. All state is in Postgres, so any worker can take the next step.
"""

from stenofarm.farm import Farm
from stenofarm.models import batches, tasks
from stenofarm.models.pipeline import TRANSCRIBED_PROGRESS
from stenofarm.schemas.responses import ACTIVE
from stenofarm.services.outages import unavailable_service
from stenofarm.workers.process.leases import Lease
from stenofarm.workers.stages.batch.context import BatchContext
from stenofarm.workers.stages.batch.listing import list_next_page
from stenofarm.workers.stages.batch.outputs import finish_ended_items, write_manifest
from stenofarm.workers.stages.batch.starting import start_next_items

# A job's end wakes its batch. This is for progress, for limits, and for other batches' jobs.
POLL_SECONDS = 5
# Any delay lasts until the dispatcher's next sweep, by when more jobs may have ended.
_NEXT_SWEEP_SECONDS = 0.01


def step(farm: Farm, lease: Lease) -> None:
    context = BatchContext(farm, lease)
    try:
        _advance(context)
    except Exception as error:
        if unavailable_service(error) == "the object store":
            with context.fenced():
                context.job.error_message = "Waiting for the object store, which is not answering."
        raise


def _advance(context: BatchContext) -> None:
    if context.job.status in ACTIVE and context.batch.listed_through is not None:
        list_next_page(context)
        _requeue(context, has_more=True)
        return
    was_cancelled = context.job.status not in ACTIVE
    finish_ended_items(context)
    has_started, limit = (False, None) if was_cancelled else start_next_items(context)
    if was_cancelled or not (has_started or limit or context.batch.counts.get("processing")):
        manifest = write_manifest(context)
        with context.fenced() as session:
            tasks.finish(session, context.task)
            batches.finish(session, context.job, context.batch, manifest)
    else:
        _requeue(context, has_started and not limit, limit)


def _requeue(context: BatchContext, has_more: bool, limit: str | None = None) -> None:
    """Record the progress and any limit that the batch waits at, and schedule its next step."""
    with context.fenced() as session:
        job, counts = context.job, context.batch.counts
        open_items = batches.open_items(session, job.id)
        total = sum(counts.values())
        done = total - counts.get("queued", 0) - sum(1 - each.progress for each in open_items)
        job.progress = max(job.progress, TRANSCRIBED_PROGRESS * done / max(total, 1))
        job.error_message = limit
        # Only crashes in a row count.
        context.task.failures, context.task.run_isolated = 0, False
        if has_more or job.status not in ACTIVE:
            tasks.requeue(session, context.task)
        else:
            is_idle = all(each.is_active for each in open_items)
            tasks.requeue(session, context.task, POLL_SECONDS if is_idle else _NEXT_SWEEP_SECONDS)
