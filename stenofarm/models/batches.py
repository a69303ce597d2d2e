"""A batch's life, and its items.

A batch shares its id with an internal job, which has its status, its webhook and its one task. So
leases, fencing, fair shares, the outbox and retention serve a batch as they do a job. The task
takes a bounded step and requeues itself: see `workers/stages/batch`.

A function that changes a batch needs that job's row locked. Only `retry` reads more rows as a
batch grows.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from heapq import merge
from itertools import islice
from typing import NamedTuple

from sqlalchemy import (
    Exists,
    Select,
    delete,
    exists,
    func,
    insert,
    literal_column,
    select,
    text,
    tuple_,
    update,
)
from sqlalchemy.orm import Session, aliased

from stenofarm.errors import FarmError
from stenofarm.models import audit, jobs, tasks
from stenofarm.models.tables import Batch, BatchItem, Job, Json, new_id
from stenofarm.models.views import item_view
from stenofarm.options import without_hints
from stenofarm.schemas import batches as bodies
from stenofarm.schemas.batches import STARTABLE, ItemStatus
from stenofarm.schemas.controls import AuditAction
from stenofarm.schemas.responses import ACTIVE, JobStatus
from stenofarm.transcript.types import LACKS_SPEAKERS

_WRITTEN: tuple[ItemStatus, ...] = ("completed", "unchanged")
# When a listing is newer than the table's statistics, the planner would sort all of it.
_FORCE_INDEX_ORDER = text("SET LOCAL enable_sort = off")


class OpenItem(NamedTuple):
    """An item that is processing, and how far its job is."""

    item: BatchItem
    is_active: bool
    progress: float
    # Its recording does not count towards the tenant's stored bytes yet.
    is_unfetched: bool


def create(session: Session, batch: Batch, **job_columns: object) -> Job:
    """Insert a batch, its internal job and its task."""
    job = Job(
        id=batch.id,
        tenant=batch.tenant,
        is_internal=True,
        stored_options={},
        # It has no audio for retention to erase.
        audio_erased_at=datetime.now(UTC),
        **job_columns,
    )
    for row in (job, batch):
        session.add(row)
        session.flush()
    _enqueue(session, job)
    return job


def _enqueue(session: Session, job: Job) -> None:
    # With a share of its own, it does not wait behind the downloads of the jobs that it created.
    tasks.enqueue(session, job, "batch", share_key=f"{job.tenant} batches")


def find(
    session: Session, tenant: str, batch_id: str, lock: bool = False
) -> tuple[Job, Batch] | None:
    if lock:
        # Alone, so that the batch is read as it is once the lock is held.
        own = select(Job.id).where(Job.id == batch_id, Job.tenant == tenant)
        session.execute(own.with_for_update(key_share=True))
    row = session.execute(_of_tenant(tenant).where(Batch.id == batch_id)).first()
    return row and (row[0], row[1])


def find_by_idempotency_key(session: Session, tenant: str, key: str) -> tuple[Job, Batch] | None:
    row = session.execute(_of_tenant(tenant).where(Batch.idempotency_key == key)).first()
    return row and (row[0], row[1])


def list_page(
    session: Session, tenant: str, status: JobStatus | None, before: str | None, limit: int
) -> list[tuple[Job, Batch]]:
    query = _of_tenant(tenant).order_by(Batch.id.desc()).limit(limit)
    if status is not None:
        query = query.where(Job.status == status)
    if before is not None:
        query = query.where(Batch.id < before)
    return [(job, batch) for job, batch in session.execute(query)]


def count_active(session: Session, tenant: str) -> int:
    active = _of_tenant(tenant).where(Job.status.in_(ACTIVE)).with_only_columns(func.count(Job.id))
    return session.scalar(active) or 0


def _of_tenant(tenant: str) -> Select[Job, Batch]:
    return select(Job, Batch).join(Batch, Batch.id == Job.id).where(Batch.tenant == tenant)


def of_job(session: Session, job: Job) -> Batch:
    return session.get_one(Batch, job.id)


# State changes


def cancel(session: Session, job: Job) -> None:
    """Cancel an active batch and its jobs. Its task still writes the manifest, and then ends it."""
    _cancel_jobs(session, job)
    job.status, job.error_message = "cancelled", None
    jobs.wake_batch(session, job.id)


def mark_deleted(session: Session, job: Job) -> None:
    """Cancel a batch's open jobs, and delete it. Its jobs, outputs and ledger entries stay."""
    _cancel_jobs(session, job)
    jobs.mark_deleted(session, job)


def _cancel_jobs(session: Session, job: Job) -> None:
    """Cancel the jobs that the batch waits for, unless another waits for them too."""
    awaited = [each.item.job_id for each in open_items(session, job.id) if each.is_active]
    query = select(Job).where(Job.id.in_(awaited), ~is_awaited(besides=job.id)).order_by(Job.id)
    # All are locked first: a cancellation locks the tenant's usage, which their workers may want.
    for each in session.scalars(query.with_for_update(key_share=True, of=Job)).all():
        jobs.cancel(session, each)


def is_awaited(besides: str = "") -> Exists:
    """Match the jobs whose outputs an active batch is yet to write, `besides` the one named."""
    of_batch = aliased(Job)
    return exists().where(
        BatchItem.job_id == Job.id,
        BatchItem.status == literal_column("'processing'"),
        BatchItem.batch_id != besides,
        of_batch.id == BatchItem.batch_id,
        of_batch.status.in_(ACTIVE),
    )


def retry(session: Session, job: Job, batch: Batch) -> None:
    """Resume an ended batch. Its task starts each item again that is not wholly done."""
    if LACKS_SPEAKERS in batch.warning_counts:
        lacking = update(BatchItem).where(
            BatchItem.batch_id == batch.id, BatchItem.warnings.contains([LACKS_SPEAKERS])
        )
        for status in _WRITTEN:
            requeue = lacking.where(BatchItem.status == status).values(status="queued")
            number = session.connection().execute(requeue).rowcount
            batch.add_to_count(status, -number)
            batch.add_to_count("queued", number)
    job.status = "processing" if job.started_at else "queued"
    job.error_code = job.error_message = job.ended_at = None
    batch.started_through, batch.manifest = 0, None
    tasks.cancel_open(session, job, "batch")
    _enqueue(session, job)


def finish(session: Session, job: Job, batch: Batch, manifest: str) -> None:
    """End a batch that has no item left to process, or that was cancelled."""
    batch.manifest, job.error_message = manifest, None
    if job.status in ACTIVE:
        job.status, job.progress = "completed", 1.0
    if not batch.has_work_left(job):
        batch.options = without_hints(batch.options)
    jobs.end_batch(session, job, job.status)


def create_job(session: Session, job: Job, batch: Batch, item: BatchItem) -> Job:
    """Create the ordinary job of one item."""
    created = jobs.create(
        session,
        id=new_id("job"),
        tenant=batch.tenant,
        batch_id=batch.id,
        model=job.model,
        stored_options=batch.options,
        user_metadata=job.user_metadata,
        audio_url=batch.source_folder + item.key,
        filename=item.key,
    )
    assert created is not None
    audit_job(session, batch, "job.submitted", created.id)
    return created


def audit_job(session: Session, batch: Batch, action: AuditAction, job_id: str | None) -> None:
    """Record what a batch does with one of its jobs, as done by the batch's key."""
    audit.record(session, batch.tenant, audit.Actor("key", batch.key_id), action, job_id, batch.id)


# Items


def add_items(session: Session, batch: Batch, listed: Sequence[Json]) -> None:
    """Append queued items, each given by its `key`, `stem`, `size` and `etag`."""
    shared = {"batch_id": batch.id, "status": "queued"}
    numbered = enumerate(listed, sum(batch.counts.values()) + 1)
    if rows := [{**columns, **shared, "number": number} for number, columns in numbered]:
        session.connection().execute(insert(BatchItem), rows)
        batch.add_to_count("queued", len(rows))


def set_status(
    session: Session,
    batch: Batch,
    item: BatchItem,
    status: ItemStatus,
    error: FarmError | None,
    warnings: list[str],
) -> None:
    """Store an item that was read in an earlier transaction, with a new status."""
    session.add(item)
    batch.add_to_count(item.status, -1)
    batch.add_to_count(status, 1)
    batch.warning_counts = dict(
        Counter(batch.warning_counts) + Counter(warnings) - Counter(item.warnings)
    )
    item.status, item.warnings = status, warnings
    item.error_code, item.error_message = (error.code, error.message) if error else (None, None)


def startable_items(session: Session, batch: Batch, limit: int) -> list[BatchItem]:
    """Return the next items to start, in order."""
    session.execute(_FORCE_INDEX_ORDER)
    each_status = [
        session.scalars(_items(batch.id, status, batch.started_through).limit(limit)).all()
        for status in STARTABLE
        if batch.counts.get(status)
    ]
    return list(islice(merge(*each_status, key=lambda item: item.number), limit))


def open_items(session: Session, batch_id: str) -> list[OpenItem]:
    session.execute(_FORCE_INDEX_ORDER)
    items = session.scalars(_items(batch_id, "processing", 0)).all()
    query = select(Job.id, Job.status, Job.progress, Job.audio_bytes).where(
        Job.id.in_([item.job_id for item in items])
    )
    active = {
        job_id: (progress, stored is None)
        for job_id, status, progress, stored in session.execute(query)
        if status in ACTIVE
    }
    return [
        OpenItem(item, item.job_id in active, *active.get(item.job_id or "", (1, False)))
        for item in items
    ]


def item_page(
    session: Session, batch: Batch, status: ItemStatus | None, after: int, limit: int
) -> dict[int, bodies.BatchItem]:
    """Return the items that follow a number, as the API and the manifest show them, by number."""
    session.execute(_FORCE_INDEX_ORDER)
    items = session.scalars(_items(batch.id, status, after).limit(limit)).all()
    failed = Job.id.in_([item.job_id for item in items if item.error_code and item.job_id])
    query = select(Job.id, Job.error_message).where(failed, Job.error_code.is_not(None))
    messages = dict(session.execute(query).all())
    return {item.number: item_view(batch, item, messages.get(item.job_id or "")) for item in items}


def delete_items(session: Session, batch_id: str, limit: int) -> bool:
    """Delete some items of a deleted batch. Return whether there were any."""
    session.execute(_FORCE_INDEX_ORDER)
    first = session.scalar(_items(batch_id, None, 0).with_only_columns(BatchItem.number).limit(1))
    if first is not None:
        some = (BatchItem.batch_id == batch_id) & BatchItem.number.between(first, first + limit)
        session.connection().execute(delete(BatchItem).where(some))
    return first is not None


def _items(batch_id: str, status: ItemStatus | None, after: int) -> Select[BatchItem]:
    """Select the items after a number, in order.

    A status is written as a range. Given `status = x`, the planner may follow the primary key, and
    so read every item that has another.
    """
    query = select(BatchItem).where(BatchItem.batch_id == batch_id)
    if status is None:
        return query.where(BatchItem.number > after).order_by(BatchItem.number)
    follows = tuple_(BatchItem.status, BatchItem.number) > (status, after)
    query = query.where(follows, BatchItem.status <= status)
    return query.order_by(BatchItem.status, BatchItem.number)
