"""Writes the outputs of a batch's items whose jobs have ended, and at last its manifest.

The store cannot fence a write. But an output's content follows from its transcript alone, so a
write that is repeated changes nothing, and only the ledger says what has been written.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stenofarm.errors import FarmError
from stenofarm.models import audit, batches, jobs, ledger, quotas
from stenofarm.models.database import Session
from stenofarm.models.tables import BatchItem, Job, LedgerEntry
from stenofarm.models.tasks import LeaseLostError
from stenofarm.models.transcripts import TranscriptSource
from stenofarm.models.views import job_warnings
from stenofarm.schemas.batches import ItemStatus
from stenofarm.schemas.responses import ACTIVE
from stenofarm.services.outages import unavailable_service
from stenofarm.timebase import to_seconds
from stenofarm.transcript.export.format_table import FORMATS
from stenofarm.transcript.export.formats import write_format
from stenofarm.transcript.export.subtitles.limits import DEFAULT_LIMITS, CueLimits
from stenofarm.transcript.types import Segment, TranscriptFormat
from stenofarm.workers.stages.batch.context import BatchContext, in_threads

logger = logging.getLogger(__name__)

ITEMS_PER_TRANSACTION = 32
MANIFEST_PAGE = 1000


@dataclass
class _Outcome:
    item: BatchItem
    entry: LedgerEntry
    job: Job | None
    status: ItemStatus = "processing"
    error: FarmError | None = None
    # The formats to write.
    due: Sequence[TranscriptFormat] = ()


def finish_ended_items(context: BatchContext) -> None:
    with context.fenced() as session:
        open_items = batches.open_items(session, context.batch.id)
    # A cancelled batch does not wait for a job that goes on for another.
    is_waiting = context.job.status in ACTIVE
    ended = [each.item for each in open_items if not (each.is_active and is_waiting)]
    for start in range(0, len(ended), ITEMS_PER_TRANSACTION):
        _finish(context, ended[start : start + ITEMS_PER_TRANSACTION])


def due_formats(
    context: BatchContext, item: BatchItem, entry: LedgerEntry, job: Job | None
) -> list[TranscriptFormat]:
    """Return the formats that were never written, are out of date, or have gone missing."""
    name = ledger.output_name(item.key, entry.name_choice)
    return [
        format
        for format in context.batch.formats
        if not ledger.is_written(entry, context.batch, job, format)
        or context.output.is_missing(_output_key(context, name, format))
    ]


def warning_codes(job: Job) -> list[str]:
    return sorted({warning.code for warning in job_warnings(job)})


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
    context.output.write(context.output_prefix + name, pages(), "application/x-ndjson")
    return context.batch.output + name


def _finish(context: BatchContext, items: Sequence[BatchItem]) -> None:
    with context.fenced() as session:
        entries = ledger.find_entries(session, context.batch, items)
        found = {job.id: job for job in jobs.find_all(session, [i.job_id or "" for i in items])}
    outcomes = [_Outcome(i, entries[i.number], found.get(i.job_id or "")) for i in items]
    in_threads(lambda outcome: _decide(context, outcome), outcomes)
    with context.fenced() as session:
        batch, actor = context.batch, audit.Actor("key", context.batch.key_id)
        for job_id in (outcome.item.job_id for outcome in outcomes if outcome.due):
            audit.record(session, batch.tenant, actor, "transcript.read", job_id, batch.id)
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
        message = "Another batch has started on it, with other options or newer content."
        outcome.status, outcome.error = "skipped", FarmError("superseded", message)
    elif job is None:
        message = "Its job was deleted before its outputs were written. Retry the batch."
        outcome.status, outcome.error = "cancelled", FarmError("cancelled", message)
    elif job.status in ACTIVE:
        outcome.status = "processing" if context.job.status in ACTIVE else "cancelled"
    elif job.transcript_key:
        outcome.due = due_formats(context, item, outcome.entry, job)
        is_new = outcome.due or job.batch_id == item.batch_id
        outcome.status = "completed" if is_new else "unchanged"
    else:
        outcome.status = "failed" if job.status == "failed" else "cancelled"


def _write(context: BatchContext, outcome: _Outcome) -> None:
    """Write the formats that are due. One transcript's fault fails its item, and not the batch."""
    if (job := outcome.job) is None:
        return
    try:
        for format in outcome.due:
            key = _output_key(context, outcome.item.name or "", format)
            blocks = context.lease.with_progress(_content(context, job, format))
            context.output.write(key, blocks, FORMATS[format].media_type)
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
    batches.set_status(session, context.batch, item, outcome.status, error)
    if job is None:
        return
    if error is None:
        item.error_code, item.warnings = job.error_code, warning_codes(job)
        ledger.record_written(entry, context.batch, job, outcome.due)
    elif error.code == "transcript_lost" and entry.job_id == job.id:
        # So a retry transcribes it again.
        entry.job_id = None


def _output_key(context: BatchContext, name: str, format: TranscriptFormat) -> str:
    return f"{context.output_prefix}{name}{FORMATS[format].suffix}"
