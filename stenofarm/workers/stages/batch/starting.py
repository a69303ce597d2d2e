"""Starts a batch's next items: each is up to date, takes an earlier job, or gets a new one."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import ceil

from stenofarm.audio.file_types import holds_audio
from stenofarm.errors import DiskFullError, FarmError
from stenofarm.models import batches, jobs, ledger, quotas
from stenofarm.models.batches import OpenItem
from stenofarm.models.database import Session
from stenofarm.models.tables import BatchItem, Job, LedgerEntry
from stenofarm.schemas.batches import ItemStatus
from stenofarm.schemas.responses import ACTIVE
from stenofarm.services.buckets import MAX_KEY_BYTES
from stenofarm.services.disk import require_free_space
from stenofarm.services.s3 import ObjectReader
from stenofarm.services.sources import check_size
from stenofarm.transcript.export.format_table import FORMATS
from stenofarm.workers.stages.batch.context import BatchContext, in_threads
from stenofarm.workers.stages.batch.outputs import due_formats, warning_codes

# The tenant's submissions wait for this transaction, so it is kept short.
ITEMS_PER_STEP = 50
# The same content and options would fail in the same way, so only a retry tries them again.
_LASTING_FAILURES = frozenset(
    {"no_audio", "no_such_track", "not_media", "redaction_language", "too_many_channels"}
)
# For a copy's number and a format's suffix.
_MAX_ADDED_BYTES = 4 + max(len(each.suffix) for each in FORMATS.values())
_STORAGE_ADVICE = (
    "Delete jobs or their audio, or cancel the batch and submit it with keep_audio=false."
)


@dataclass(frozen=True)
class _Verdict:
    """The end of an item that needs no job."""

    status: ItemStatus
    error: FarmError | None = None


def start_next_items(context: BatchContext) -> tuple[bool, str | None]:
    """Return whether any item was started, and the limit that holds the next back, if one does."""
    with context.fenced() as session:
        room = context.farm.settings.batch_open_jobs - context.batch.counts.get("processing", 0)
        items = batches.startable_items(session, context.batch, min(max(room, 0), ITEMS_PER_STEP))
        entries, earlier = _earlier_work(session, context, items)
    if not items:
        return False, None

    def inspect(item: BatchItem) -> _Verdict | None:
        return _inspect(context, item, entries.get(item.number), earlier.get(item.number))

    verdicts = in_threads(inspect, items)
    with context.fenced() as session:
        if context.job.status not in ACTIVE:
            return True, None
        quotas.lock_tenant(session, context.batch.tenant)
        allowance = _Allowance(session, context, batches.open_items(session, context.batch.id))
        # Another batch may have started some of them meanwhile.
        entries_now, earlier = _earlier_work(session, context, items)
        for item, verdict in zip(items, verdicts, strict=True):
            entry, job = entries_now.get(item.number), earlier.get(item.number)
            if verdict is None and job is None and (limit := allowance.take(item.size)):
                return item is not items[0], limit
            _start(session, context, item, verdict, entry, job)
    return True, None


def _earlier_work(
    session: Session, context: BatchContext, items: Sequence[BatchItem]
) -> tuple[dict[int, LedgerEntry], dict[int, Job]]:
    """Return the items' ledger entries, and the jobs that can stand for them, by their numbers."""
    entries = ledger.find_entries(session, context.batch, items)
    job_ids = [entry.job_id for entry in entries.values() if entry.job_id]
    found, usable = {job.id: job for job in jobs.find_all(session, job_ids)}, {}
    for item in items:
        entry = entries.get(item.number)
        if entry and ledger.is_current(entry, context.batch, item):
            job = found.get(entry.job_id or "")
            is_lasting = job and job.error_code in _LASTING_FAILURES and item.status == "queued"
            if job and (job.status in ACTIVE or job.transcript_key or is_lasting):
                usable[item.number] = job
    return entries, usable


def _inspect(
    context: BatchContext, item: BatchItem, entry: LedgerEntry | None, job: Job | None
) -> _Verdict | None:
    """Do what needs the store, outside any transaction. Return None if the item needs a job."""
    context.lease.progress()
    try:
        if item.status != "queued":
            _refresh(context, item)
        _check(context, item)
    except FarmError as error:
        if error.code == "bucket_unusable":
            raise
        return _Verdict("failed", error)
    if entry and ledger.is_current(entry, context.batch, item):
        is_settled = job is None or job.status not in ACTIVE
        if is_settled and not due_formats(context, item, entry, job):
            return _Verdict("unchanged")
    is_named = not context.batch.source.endswith("/")
    return None if item.stem or is_named or entry else _sniff(context, item)


def _refresh(context: BatchContext, item: BatchItem) -> None:
    """Read the size and ETag again, as an object that failed may have been replaced."""
    if (found := context.source.find(context.source_prefix + item.key)) is None:
        raise FarmError("fetch_failed", "The object is no longer in the bucket.")
    item.size, item.etag = found.size, found.etag


def _check(context: BatchContext, item: BatchItem) -> None:
    """Raise if the item's job or its outputs are sure to fail."""
    if ".." in item.key.split("/") or re.search("[\0-\x1f]", item.key):
        raise FarmError("bad_key", "Its key has '..' or a control character. Rename the object.")
    if len((context.output_prefix + item.key).encode()) + _MAX_ADDED_BYTES > MAX_KEY_BYTES:
        message = f"Its outputs' keys may be over {MAX_KEY_BYTES} bytes. Shorten its key."
        raise FarmError("bad_key", message)
    if item.size == 0:
        raise FarmError("empty_file", "The object is empty. Upload the recording again.")
    if item.stem:
        check_size(context.farm.settings, item.size)


def _sniff(context: BatchContext, item: BatchItem) -> _Verdict | None:
    """Skip an object without a known suffix, unless its content is audio."""
    stored = ObjectReader(context.source, context.source_prefix + item.key, item.size)
    try:
        with io.BufferedReader(stored) as file:
            if holds_audio(file, is_raw=bool(context.batch.options.get("encoding"))):
                return None
    except FarmError as error:
        if error.code == "bucket_unusable":
            return _Verdict("failed", FarmError("fetch_failed", error.message))
    message = "No audio was recognised. Submit it alone to see why, or give encoding if it is raw."
    return _Verdict("skipped", FarmError("not_media", message))


def _start(
    session: Session,
    context: BatchContext,
    item: BatchItem,
    verdict: _Verdict | None,
    entry: LedgerEntry | None,
    job: Job | None,
) -> None:
    batch = context.batch
    if verdict is None and job is None:
        entry = entry or ledger.add_entry(session, batch, item)
        job = batches.create_job(session, context.job, batch, item)
        ledger.record_job(entry, batch, item, job)
    verdict = verdict or _Verdict("processing")
    if entry and not verdict.error:
        item.name, item.job_id = ledger.output_name(item.key, entry.name_choice), entry.job_id
        item.warnings = warning_codes(job) if job else []
    batches.set_status(session, batch, item, verdict.status, verdict.error)
    batch.started_through = item.number


class _Allowance:
    """The jobs and bytes that a batch may add now. The tenant must be locked.

    It fills half of the tenant's queue at most, so that other submissions are not refused.
    """

    def __init__(self, session: Session, context: BatchContext, held: Sequence[OpenItem]) -> None:
        self._settings, tenant = context.farm.settings, context.batch.tenant
        self._limits = quotas.tenant_limits(session, tenant, self._settings)
        self._jobs = ITEMS_PER_STEP
        if self._limits.queued_jobs:
            half = ceil(self._limits.queued_jobs / 2)
            self._jobs = half - quotas.count_active_jobs(session, tenant, half)
        # It sums the tenant's recordings, which a step that creates no job need not do.
        self._free_bytes = cache(
            lambda: quotas.free_bytes(session, tenant, self._limits.stored_bytes)
        )
        self._unfetched_bytes = sum(each.item.size for each in held if each.is_unfetched)

    def take(self, size: int) -> str | None:
        """Reserve one job and its recording's size, or else return what there is no room for."""
        if self._jobs <= 0:
            return (
                f"Waiting at half of this tenant's limit of {self._limits.queued_jobs} queued jobs."
            )
        needed, limit = self._unfetched_bytes + size, self._limits.stored_bytes
        # One that can never fit gets its job, which fails with the reason.
        if limit and size <= limit and needed > self._free_bytes():
            return f"Waiting at this tenant's limit of {limit} stored bytes. {_STORAGE_ADVICE}"
        try:
            require_free_space(self._settings, needed)
        except DiskFullError:
            return f"Waiting for room on the farm's data disk. {_STORAGE_ADVICE}"
        self._jobs, self._unfetched_bytes = self._jobs - 1, needed
        return None
