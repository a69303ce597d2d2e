"""Creates a batch from a request that this farm can serve, and finds a tenant's batch."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass

from stenofarm.api.auth import Account
from stenofarm.api.jobs.submit import JobSubmitter, ResolvedOptions, json_digest, request_digest
from stenofarm.catalog.auto import AUTO, is_auto
from stenofarm.errors import FarmError, LimitError, suggest_name
from stenofarm.farm import Farm
from stenofarm.models import batches, fleet, quotas, uploads
from stenofarm.models.database import Session
from stenofarm.models.tables import ID_PATTERN, Batch, Job, new_id
from stenofarm.models.views import batch_view
from stenofarm.schemas import batches as bodies
from stenofarm.schemas.request import JobRequest, parse_request, validate_options
from stenofarm.services.sources import bucket_and_prefix, check_may_read, check_may_write
from stenofarm.services.urls import masked
from stenofarm.transcript.export.format_table import FORMATS

logger = logging.getLogger(__name__)

# Below a job's default, so that the tenant's other jobs do not wait behind a batch's.
DEFAULT_PRIORITY = -1
# For a tenant with a limit on its queued jobs. Each batch polls.
MAX_ACTIVE = 100
_OF_ONE_RECORDING = ("audio_url", "audio_headers", "upload_id", "script")
# These may be given among the options too, as they are for a job.
_OF_THE_BATCH = ("webhook_url", "metadata")
# A rerun that changes only these transcribes nothing.
_NOT_IN_TRANSCRIPT = {"priority", "accelerator", "keep_audio", "allow_fallback"}


@dataclass(frozen=True)
class ParsedBatch:
    body: bodies.BatchRequest
    # Its options, with its webhook and metadata.
    job: JobRequest

    @property
    def sha256(self) -> str:
        own = self.body.model_dump(exclude_defaults=True, exclude={"options", *_OF_THE_BATCH})
        return json_digest([own, request_digest(self.job, None)])


def parse_batch(fields: Mapping[str, object]) -> ParsedBatch:
    """Make the checks that need no farm."""
    known = bodies.BatchRequest.model_fields
    if unknown := next((name[:100] for name in fields if name not in known), None):
        hint = suggest_name(unknown, known, "The fields are")
        message = f"A batch has no field {unknown!r}. {hint} A job's options go in options."
        raise FarmError("unknown_option", message)
    given = {name: value for name, value in fields.items() if value is not None}
    body = validate_options(bodies.BatchRequest, given)
    for name in filter(body.options.get, _OF_ONE_RECORDING):
        raise FarmError("invalid_option", f"{name}: it is for one recording, and not a batch.")
    if body.cues.given() and not any(FORMATS[format].has_cues for format in body.formats):
        message = "cues: they are for subtitles. Add a format such as srt, or leave them out."
        raise FarmError("invalid_option", message)
    shared = {name: given[name] for name in _OF_THE_BATCH if name in given}
    for name in filter(body.options.get, shared):
        raise FarmError("invalid_option", f"{name}: give it once, and not in options too.")
    options = {**body.options, **shared}
    if options.get("priority") is None:
        options["priority"] = DEFAULT_PRIORITY
    return ParsedBatch(body, parse_request(options))


def create_batch(
    farm: Farm, caller: Account, request: ParsedBatch, idempotency_key: str | None
) -> bodies.Batch:
    """Create the batch. A repeated request returns the batch that it created the first time."""
    with farm.database.transaction() as session:
        if original := _find_duplicate(session, caller, request, idempotency_key):
            return original
    body, batch_id, submitter = request.body, new_id("batch"), JobSubmitter(farm, caller)
    check_permissions(farm, caller, body.source, body.output)
    resolved = submitter.resolve(request.job)
    batch = Batch(
        id=batch_id,
        tenant=caller.tenant,
        key_id=caller.key_id,
        idempotency_key=idempotency_key,
        source=_resolve_source(farm, body.source),
        output=resolve_output(farm, body.output),
        formats=list(dict.fromkeys(body.formats)),
        cues=body.cues.given(),
        redo=body.redo,
        options=resolved.options.model_dump(),
        options_digests=_options_digests(request.job, resolved),
    )
    # If no batch comes of it, these are erased as an orphan.
    object_keys = submitter.store_credentials(batch_id, request.job, is_new=True)
    with farm.database.transaction() as session:
        quotas.lock_tenant(session, caller.tenant)
        if original := _find_duplicate(session, caller, request, idempotency_key):
            return original
        check_active_batches(session, caller)
        job = batches.create(
            session,
            batch,
            model=resolved.model,
            request_sha256=request.sha256,
            user_metadata=request.job.metadata,
            webhook_url=masked(request.job.webhook_url),
            **object_keys,
        )
        if object_keys:
            uploads.adopt_orphan(session, batch_id)
        caller.audit(session, "batch.submitted", target_id=batch_id)
        logger.info("A batch was accepted", extra={"job_id": batch_id, "tenant": caller.tenant})
        return batch_view(job, batch)


def require_batch(
    session: Session, tenant: str, batch_id: str, lock: bool = False
) -> tuple[Job, Batch]:
    """Return a tenant's batch and its internal job. Another's looks like one that is not there."""
    is_id = re.fullmatch(ID_PATTERN, batch_id)
    if is_id and (found := batches.find(session, tenant, batch_id, lock)):
        return found
    raise FarmError("not_found", f"There is no batch {batch_id!r}. GET /v1/batches lists yours.")


def check_permissions(farm: Farm, caller: Account, source: str, output: str) -> None:
    """Refuse buckets that the operator has not allowed, before the store is asked about them."""
    read, written = bucket_and_prefix(source, "source")[0], bucket_and_prefix(output, "output")[0]
    check_may_read(farm.settings, caller.tenant, read)
    check_may_write(farm.settings, caller.tenant, written)


def resolve_output(farm: Farm, url: str) -> str:
    """Return the URL as a folder's, or raise if the farm cannot write and look there."""
    bucket, prefix = bucket_and_prefix(url, "output")
    key = f"{_as_folder(prefix)}manifest.jsonl"
    farm.bucket(bucket).check_writable(key)
    farm.bucket(bucket).head(key)
    return f"s3://{bucket}/{_as_folder(prefix)}"


def _resolve_source(farm: Farm, url: str) -> str:
    """Return the URL of the folder that this names, or else of the object."""
    name, prefix = bucket_and_prefix(url, "source")
    bucket, folder = farm.bucket(name), _as_folder(prefix)
    if bucket.list_page(folder, "", 1)[0]:
        return f"s3://{name}/{folder}"
    if prefix == folder or bucket.find(prefix) is None:
        message = (
            f"source: there is nothing at {url}. Give a whole folder's name, or a recording's."
        )
        raise FarmError("no_recording", message)
    if prefix.lower().endswith(tuple(each.suffix for each in FORMATS.values())):
        message = f"source: {url} is named like a transcript, and could be overwritten. Rename it."
        raise FarmError("invalid_option", message)
    return f"s3://{name}/{prefix}"


def _as_folder(prefix: str) -> str:
    return prefix and f"{prefix.removesuffix('/')}/"


def check_active_batches(session: Session, caller: Account) -> None:
    if caller.limits.queued_jobs and batches.count_active(session, caller.tenant) >= MAX_ACTIVE:
        message = (
            f"This tenant may have {MAX_ACTIVE} batches running. Try again when one has ended."
        )
        raise LimitError("queue_full", message, quotas.QUEUE_RETRY_SECONDS)


def _find_duplicate(
    session: Session, caller: Account, request: ParsedBatch, idempotency_key: str | None
) -> bodies.Batch | None:
    key = idempotency_key
    if not (key and (found := batches.find_by_idempotency_key(session, caller.tenant, key))):
        return None
    job, batch = found
    if job.request_sha256 != request.sha256:
        raise FarmError(
            "idempotency_conflict",
            f"This Idempotency-Key belongs to {batch.id}, which had other fields. Use a new key "
            "for a new batch.",
        )
    return batch_view(job, batch, fleet.model_workers(session))


def _options_digests(request: JobRequest, resolved: ResolvedOptions) -> list[str]:
    """Digest the options with the model that was asked for, and with the one that was chosen.

    By the first a new default model changes nothing, and by the second nor does naming the default.
    """
    options = resolved.options.model_dump(exclude_defaults=True, exclude=_NOT_IN_TRANSCRIPT)
    asked = request.model and (AUTO if is_auto(request.model) else resolved.model)
    return sorted({json_digest([model, options]) for model in (asked, resolved.model)})
