"""Writes the outputs of a batch's items whose jobs have ended, and at last its manifest.

The store cannot fence a write. But an output's content follows from its transcript alone, so a
write that is repeated changes nothing. One that is not recorded is known by its metadata.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from stenofarm.errors import FarmError
from stenofarm.models import batches, jobs, ledger, quotas
from stenofarm.models.database import Session
from stenofarm.models.tables import BatchItem, Job, LedgerEntry
from stenofarm.models.tasks import LeaseLostError
from stenofarm.models.transcripts import TranscriptSource
from stenofarm.schemas.batches import ItemStatus
from stenofarm.schemas.responses import ACTIVE
from stenofarm.services.buckets import ObjectHead
from stenofarm.services.outages import unavailable_service
from stenofarm.timebase import to_seconds
from stenofarm.transcript.export.format_table import FORMATS
from stenofarm.transcript.export.formats import write_format
from stenofarm.transcript.export.subtitles.limits import DEFAULT_LIMITS, CueLimits
from stenofarm.transcript.types import Segment, TranscriptFormat
from stenofarm.workers.stages.batch.context import BatchContext, in_threads
from stenofarm.workers.stages.batch.inventory import Inventory

logger = logging.getLogger(__name__)

ITEMS_PER_TRANSACTION = 32
MANIFEST_PAGE = 1000


@dataclass
class _Outcome:
    item: BatchItem
    entry: LedgerEntry
    job: Job | None
    inventory: Inventory
    status: ItemStatus = "processing"
    error: FarmError | None = None
    # The formats to write.
    due: Sequence[TranscriptFormat] = ()
    written: dict[TranscriptFormat, ObjectHead] = field(default_factory=dict)
    # The object has changed since it was listed, so the job may have read either content.
    is_source_changed: bool = False


def finish_ended_items(context: BatchContext) -> None:
    with context.fenced() as session:
        open_items = batches.open_items(session, context.batch.id)
    # A cancelled batch does not wait for a job that goes on for another.
    is_waiting = context.job.status in ACTIVE
    ended = [each.item for each in open_items if not (each.is_active and is_waiting)]
    for start in range(0, len(ended), ITEMS_PER_TRANSACTION):
        _finish(context, ended[start : start + ITEMS_PER_TRANSACTION])


def write_manifest(context: BatchContext) -> str:
    """Stream a line of JSON for each item to the output, and return the object's URL."""

    def pages() -> Iterator[bytes]:
        after = 0
        while True:
            context.lease.progress()
            with context.farm.database.transaction() as session:
                page = batches.item_page(session, context.batch, None, after, MANIFEST_PAGE)
            if not page:
                return
            yield "".join(f"{item.model_dump_json()}\n" for item in page.values()).encode()
            after = max(page)

    name = f"manifest-{context.batch.id}.jsonl"
    key = context.output_prefix + name
    context.output.write(key, pages(), "application/x-ndjson", context.batch.id)
    return context.batch.output + name


def _finish(context: BatchContext, items: Sequence[BatchItem]) -> None:
    with context.fenced() as session:
        entries = ledger.find_entries(session, context.batch, items)
        found = {job.id: job for job in jobs.find_all(session, [i.job_id or "" for i in items])}

    def decide(item: BatchItem) -> _Outcome:
        context.lease.progress()
        entry, job = entries[item.number], found.get(item.job_id or "")
        outcome = _Outcome(item, entry, job, Inventory(context, item, entry))
        _decide(context, outcome)
        return outcome

    outcomes = in_threads(decide, items)
    with context.fenced() as session:
        for job_id in (outcome.item.job_id for outcome in outcomes if outcome.due):
            batches.audit_job(session, context.batch, "transcript.read", job_id)
    in_threads(lambda outcome: _write(context, outcome), outcomes)
    with context.fenced() as session:
        quotas.lock_tenant(session, context.batch.tenant)
        entries = ledger.find_entries(session, context.batch, items)
        for outcome in outcomes:
            _record(session, context, outcome, entries[outcome.item.number])


def _decide(context: BatchContext, outcome: _Outcome) -> None:
    """Set the item's status, and the formats that it needs. Its job may have been retried."""
    item, job = outcome.item, outcome.job
    if outcome.entry.job_id not in (item.job_id, None):
        outcome.status, outcome.error = "skipped", ledger.superseded_error()
    elif job is None:
        message = "Its job was deleted before its outputs were written. Retry the batch."
        outcome.status, outcome.error = "cancelled", FarmError("cancelled", message)
    elif job.status in ACTIVE:
        outcome.status = "processing" if context.job.status in ACTIVE else "cancelled"
    elif job.transcript_key:
        outcome.is_source_changed = _is_source_changed(context, outcome)
        try:
            outcome.due = outcome.inventory.due(job)
        except FarmError as error:
            outcome.status, outcome.error = "failed", error
            return
        is_new = outcome.due or job.batch_id == item.batch_id
        outcome.status = "completed" if is_new else "unchanged"
    else:
        outcome.status = "failed" if job.status == "failed" else "cancelled"


def _is_source_changed(context: BatchContext, outcome: _Outcome) -> bool:
    """Look at the object once more, before a job's first outputs are written."""
    item = outcome.item
    if any(stamp.job_id == item.job_id for stamp in ledger.stamps(outcome.entry).values()):
        return False
    found = context.source.find(context.source_prefix + item.key)
    return found is not None and (found.size, found.etag) != (item.size, item.etag)


def _write(context: BatchContext, outcome: _Outcome) -> None:
    """Write the formats that are due. One transcript's fault fails its item, and not the batch."""
    if (job := outcome.job) is None:
        return
    try:
        for format in outcome.due:
            key = outcome.inventory.key(format)
            blocks = context.lease.with_progress(_content(context, job, format))
            context.output.write(
                key, blocks, FORMATS[format].media_type, outcome.inventory.new_marker()
            )
            if head := context.output.head(key):
                outcome.written[format] = head
    except FarmError as error:
        if error.code == "bucket_unusable":
            raise
        outcome.status, outcome.error = "failed", error
    except Exception as error:
        if isinstance(error, LeaseLostError) or unavailable_service(error):
            raise
        logger.exception("Could not write an output", extra={"job_id": job.id})
        message = f"Writing {format} raised {type(error).__name__}. The workers' logs have more."
        outcome.status, outcome.error = "failed", FarmError("write_failed", message)


def _content(context: BatchContext, job: Job, format: TranscriptFormat) -> Iterator[bytes]:
    source = TranscriptSource(context.farm.database, context.farm.storage, job)
    if format == "json":
        return source.json()
    segments = map(Segment.model_validate, source.segment_fields())
    limits = CueLimits(**context.batch.cues) if FORMATS[format].has_cues else DEFAULT_LIMITS
    return write_format(segments, to_seconds(job.length or 0), format, limits, name=job.filename)


def _record(session: Session, context: BatchContext, outcome: _Outcome, entry: LedgerEntry) -> None:
    item, job, error = outcome.item, outcome.job, outcome.error
    warnings = (
        [] if outcome.status == "skipped" else outcome.inventory.warnings(job, outcome.written)
    )
    batches.set_status(session, context.batch, item, outcome.status, error, warnings)
    if job is None:
        return
    if outcome.is_source_changed and entry.job_id == job.id:
        # So a rerun transcribes it again, even if it is changed back.
        entry.input_digests = []
    ledger.record_written(entry, context.batch, job, outcome.written)
    if error is None:
        item.error_code = None if job.transcript_key else job.error_code
    elif error.code == "transcript_lost" and entry.job_id == job.id:
        # So a retry transcribes it again.
        entry.job_id = None
