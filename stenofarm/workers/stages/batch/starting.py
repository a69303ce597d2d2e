"""Starts a batch's next items: each is up to date, takes an earlier job, or gets a new one."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from math import ceil

from stenofarm.audio.file_types import holds_audio
from stenofarm.errors import DiskFullError, FarmError
from stenofarm.models import batches, jobs, ledger, pipeline, quotas
from stenofarm.models.batches import OpenItem
from stenofarm.models.database import Session
from stenofarm.models.tables import BatchItem, Job, LedgerEntry
from stenofarm.schemas.batches import ItemStatus
from stenofarm.schemas.responses import ACTIVE
from stenofarm.services import objects
from stenofarm.services.buckets import MAX_KEY_BYTES
from stenofarm.services.disk import require_free_space
from stenofarm.services.s3 import ObjectReader
from stenofarm.services.sources import UNUSABLE_CHARACTER, check_size
from stenofarm.transcript.export.format_table import FORMATS
from stenofarm.workers.stages.batch.context import BatchContext, in_threads
from stenofarm.workers.stages.batch.inventory import Inventory

# The tenant's submissions wait for this transaction, so it is kept short.
ITEMS_PER_STEP = 50
# The same content and options would fail in the same way, so only a retry tries them again.
_LASTING_FAILURES = frozenset(
    {"no_audio", "no_such_track", "not_media", "redaction_language", "too_many_channels"}
)
# For a copy's number and a format's suffix.
_MAX_ADDED_BYTES = 4 + max(len(each.suffix) for each in FORMATS.values())
_STORAGE_ADVICE = (
    "Delete jobs or their audio to make room. A batch with keep_audio=false keeps no new copies, "
    "but erases none that are there."
)


@dataclass
class _Plan:
    """What is to become of an item. It stays `processing` if it needs a job."""

    item: BatchItem
    status: ItemStatus = "processing"
    error: FarmError | None = None
    inventory: Inventory | None = None
    # The objects of an earlier job that lacks its speakers, if that is to be retried.
    stored: set[str] = field(default_factory=set)


def start_next_items(context: BatchContext) -> tuple[bool, str | None]:
    """Return whether any item was started, and the limit that holds the next back, if one does."""
    with context.fenced() as session:
        room = context.farm.settings.batch_open_jobs - context.batch.counts.get("processing", 0)
        items = batches.startable_items(session, context.batch, min(max(room, 0), ITEMS_PER_STEP))
        entries = ledger.find_entries(session, context.batch, items)
    if not items:
        return False, None
    plans = in_threads(lambda item: _inspect_source(context, item, entries.get(item.number)), items)
    entries, earlier = _reserve_names(context, plans)

    def inspect_outputs(plan: _Plan) -> None:
        if entry := entries.get(plan.item.number):
            _inspect_outputs(context, plan, entry, earlier.get(plan.item.number))

    in_threads(inspect_outputs, plans)
    with context.fenced() as session:
        if context.job.status not in ACTIVE:
            return True, None
        # Jobs are locked before their tenant, as everywhere.
        for job_id in sorted(earlier[plan.item.number].id for plan in plans if plan.stored):
            jobs.find(session, job_id, lock=True)
        quotas.lock_tenant(session, context.batch.tenant)
        allowance = _Allowance(session, context, batches.open_items(session, context.batch.id))
        # Another batch may have started some of them meanwhile.
        entries_now, earlier_now = _earlier_work(session, context, items)
        for plan in plans:
            number = plan.item.number
            entry, job = entries_now.get(number), earlier_now.get(number)
            if entry and entry.job_id != (entries[number].job_id if number in entries else None):
                # Its plan is out of date, so the next step makes another.
                return True, None
            if limit := _start(session, context, allowance, plan, entry, job):
                return plan is not plans[0], limit
    return True, None


def _reserve_names(
    context: BatchContext, plans: Sequence[_Plan]
) -> tuple[dict[int, LedgerEntry], dict[int, Job]]:
    """Give each recording a ledger entry, and so its outputs a name. Return `_earlier_work`."""
    items = [plan.item for plan in plans]
    with context.fenced() as session:
        quotas.lock_tenant(session, context.batch.tenant)
        known = ledger.find_entries(session, context.batch, items)
        for plan in plans:
            if plan.error is None and plan.item.number not in known:
                ledger.add_entry(session, context.batch, plan.item)
        return _earlier_work(session, context, items)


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


def _inspect_source(context: BatchContext, item: BatchItem, entry: LedgerEntry | None) -> _Plan:
    """Rule out an object that needs no job. Like all that needs the store, it holds no lock."""
    context.lease.progress()
    try:
        # A newer batch has seen it since this one's listing.
        if item.status != "queued" or (entry and entry.batch_id > context.batch.id):
            _refresh(context, item)
        _check(context, item)
    except FarmError as error:
        if error.code == "bucket_unusable":
            raise
        return _Plan(item, "failed", error)
    is_named = not context.batch.source.endswith("/")
    return _Plan(item) if item.stem or is_named or entry else _sniff(context, item)


def _inspect_outputs(
    context: BatchContext, plan: _Plan, entry: LedgerEntry, job: Job | None
) -> None:
    """Find whether an item is up to date, or would replace an output that must be kept."""
    context.lease.progress()
    plan.inventory = Inventory(context, plan.item, entry)
    if plan.error:
        return
    try:
        due = plan.inventory.due(job)
    except FarmError as error:
        plan.status, plan.error = "failed", error
        return
    if job and job.status in ACTIVE:
        return
    if job and ledger.lacks_speakers(job):
        plan.stored = set(context.farm.storage.keys_under(objects.job_prefix(job.id)))
    elif not due and ledger.is_current(entry, context.batch, plan.item):
        plan.status = "unchanged"


def _refresh(context: BatchContext, item: BatchItem) -> None:
    """Read the size and ETag again, as an object that failed may have been replaced."""
    if (found := context.source.find(context.source_prefix + item.key)) is None:
        raise FarmError("fetch_failed", "The object is no longer in the bucket.")
    item.size, item.etag = found.size, found.etag


def _check(context: BatchContext, item: BatchItem) -> None:
    """Raise if the item's job or its outputs are sure to fail."""
    if ".." in item.key.split("/") or UNUSABLE_CHARACTER.search(item.key):
        raise FarmError("bad_key", "Its key has '..' or an unprintable character. Rename it.")
    if len((context.output_prefix + item.key).encode()) + _MAX_ADDED_BYTES > MAX_KEY_BYTES:
        message = f"Its outputs' keys may be over {MAX_KEY_BYTES} bytes. Shorten its key."
        raise FarmError("bad_key", message)
    if item.size == 0:
        raise FarmError("empty_file", "The object is empty. Upload the recording again.")
    if item.stem:
        check_size(context.farm.settings, item.size)


def _sniff(context: BatchContext, item: BatchItem) -> _Plan:
    """Skip an object without a known suffix, unless its content is audio."""
    stored = ObjectReader(context.source, context.source_prefix + item.key, item.size)
    try:
        with io.BufferedReader(stored) as file:
            if holds_audio(file, is_raw=bool(context.batch.options.get("encoding"))):
                return _Plan(item)
    except FarmError as error:
        if error.code == "bucket_unusable":
            return _Plan(item, "failed", FarmError("fetch_failed", error.message))
    message = "No audio was recognised. Submit it alone to see why, or give encoding if it is raw."
    return _Plan(item, "skipped", FarmError("not_media", message))


def _start(
    session: Session,
    context: BatchContext,
    allowance: "_Allowance",
    plan: _Plan,
    entry: LedgerEntry | None,
    job: Job | None,
) -> str | None:
    """Carry out a plan, or else return the limit that holds it back."""
    batch, item = context.batch, plan.item
    if entry and ledger.is_superseded(entry, batch):
        plan = _Plan(item, "skipped", ledger.superseded_error())
    if entry and not plan.error:
        is_retried = job and plan.stored and ledger.lacks_speakers(job)
        if plan.status == "processing" and (job is None or is_retried):
            if limit := allowance.take(0 if job and job.audio_key else item.size):
                return limit
            # A new job would not have the corrections.
            if not (
                job and (_retry_diarization(session, context, job, plan.stored) or job.revision)
            ):
                job = batches.create_job(session, context.job, batch, item)
                ledger.record_job(entry, batch, item, job)
        entry.batch_id = max(entry.batch_id, batch.id)
        item.name, item.job_id = ledger.output_name(item.key, entry.name_choice), entry.job_id
    warnings = plan.inventory.warnings(job) if plan.inventory else []
    batches.set_status(session, batch, item, plan.status, plan.error, warnings)
    batch.started_through = item.number
    return None


def _retry_diarization(session: Session, context: BatchContext, job: Job, stored: set[str]) -> bool:
    """Retry a job that lacks its speakers. Return False if its audio is gone."""
    try:
        with session.begin_nested():
            pipeline.retry_job(session, job, stored)
    except FarmError:
        return False
    batches.audit_job(session, context.batch, "job.retried", job.id)
    return True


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
