"""Rows as the API shows them, and what is withheld from tenants other than the operator's."""

import logging
import re
from collections.abc import Callable, Sequence

from stenofarm.catalog.auto import AUTO
from stenofarm.errors import FarmError, error_kind
from stenofarm.hardware.devices import UNPINNED
from stenofarm.models import fleet
from stenofarm.models.stages import SKIPPABLE, STAGES, Skippable
from stenofarm.models.stitching import diarization_warnings
from stenofarm.models.tables import Batch, BatchItem, Job, Json, Worker
from stenofarm.models.task_queue import Requirement
from stenofarm.options import without_hints
from stenofarm.schemas import batches, responses
from stenofarm.services.urls import masked
from stenofarm.settings import DEFAULT_TENANT
from stenofarm.timebase import to_seconds
from stenofarm.transcript.export.format_table import FORMATS
from stenofarm.transcript.types import Notice

logger = logging.getLogger(__name__)

CANNOT_LOAD = "A worker could not load a model. The operator finds the cause in the workers' logs."
_FILTER_FAILED = "A logits filter failed on the worker. Leave it out, or tell the operator."

# A filter's exception is worth passing on, as it may be about the tenant's own arguments.
_ABOUT_FILES = re.compile(r"\[Errno|/\w")


def message_for_tenant(tenant: str, code: str, message: str) -> str:
    """Return an error's message as this tenant may read it.

    A worker's own faults describe its disk, so only the operator's tenant reads those in full.
    """
    if tenant == DEFAULT_TENANT:
        return message
    if code == "filter_failed" and _ABOUT_FILES.search(message):
        return _FILTER_FAILED
    return CANNOT_LOAD if error_kind(code).fault == "worker" else message


def log_if_withheld(error: FarmError) -> None:
    """Log a withheld message for the operator. Other errors may quote a tenant's text."""
    if error_kind(error.code).fault == "worker":
        logger.warning("Could not load a model. %s", error.message, extra={"code": error.code})


def job_warnings(job: Job) -> list[Notice]:
    return [*map(Notice.model_validate, job.warnings), *diarization_warnings(job)]


def job_error(job: Job) -> Notice | None:
    if not (code := job.error_code):
        return None
    return Notice(code=code, message=message_for_tenant(job.tenant, code, job.error_message or ""))


def job_view(job: Job, workers: Sequence[Worker] = ()) -> responses.Job:
    return responses.Job(
        id=job.id,
        status=job.status,
        progress=round(job.progress, 4),
        message=_status_message(job, workers),
        error=job_error(job),
        warnings=job_warnings(job),
        model=job.main_model,
        models=job.models or ([job.model] if job.transcript_key else []),
        accelerators={name: to_seconds(n) for name, n in job.samples_by_accelerator.items()},
        options=_shown_options(job.stored_options),
        metadata=job.user_metadata,
        webhook_url=masked(job.webhook_url),
        audio_url=masked(job.audio_url),
        filename=job.filename,
        audio_state=job.audio_state,
        audio_bytes=job.audio_bytes,
        audio_sha256=job.audio_sha256,
        duration=None if job.length is None else to_seconds(job.length),
        language=job.language,
        language_probability=job.language_probability,
        revision=job.revision,
        batch_id=job.batch_id,
        created_at=job.created_at,
        started_at=job.started_at,
        ended_at=job.ended_at,
    )


def _shown_options(stored: Json) -> Json:
    return {k: v for k, v in without_hints(stored).items() if k != "allow_fallback"}


def _status_message(job: Job, workers: Sequence[Worker]) -> str | None:
    """Return what an active job is waiting for, if that needs saying."""
    if job.status in responses.ACTIVE and job.error_message and not job.error_code:
        return job.error_message
    if job.status == "processing" and job.audio_key is None and job.length is None:
        return "Downloading the recording."
    if job.status == "processing" and (awaited := _awaited_after_transcription(job)):
        return awaited.status_message
    is_redacting = job.status == "processing" and job.models is not None and job.options.redact
    if is_redacting:
        return "Masking personal data, and erasing the original."
    serving = fleet.serving(workers, job.model, job.pin)
    if job.status not in responses.ACTIVE:
        return None
    if ready := [worker for worker in serving if worker.state == "ready"]:
        return _download_message(job, ready)
    if job.model == AUTO:
        return "Choosing a model by the recording's language."
    if serving:
        detail = f": {serving[0].detail}" if job.tenant == DEFAULT_TENANT else "."
        return f"Waiting for a worker that is starting{detail}"
    return f"Waiting for a worker that serves {Requirement(job.model, job.pin)}."


def _download_message(job: Job, ready: Sequence[Worker]) -> str | None:
    """Describe a download that the job may wait for. Only then has a ready worker a detail."""
    for worker in ready:
        if worker.detail and (worker.model != job.model or "allow_fallback" in job.stored_options):
            detail = f": {worker.detail}" if job.tenant == DEFAULT_TENANT else "."
            return f"A worker is fetching its fallback model, for the first time{detail}"
    return None


def _awaited_after_transcription(job: Job) -> Skippable | None:
    """Return a skippable stage that is still open, if every chunk is transcribed."""
    if job.length is not None and job.samples_transcribed >= job.samples_chunked > 0:
        for kind, stage in SKIPPABLE.items():
            has_ended = getattr(job, stage.result_attribute) or getattr(job, stage.error_attribute)
            if STAGES[kind].is_wanted(job) and not has_ended:
                return stage
    return None


def batch_view(job: Job, batch: Batch, workers: Sequence[Worker] = ()) -> batches.Batch:
    """Show a batch, given its internal job."""
    return batches.Batch(
        id=batch.id,
        status=job.status,
        progress=round(job.progress, 4),
        message=_batch_message(job, batch, workers),
        error=job_error(job),
        counts=batches.BatchCounts(total=sum(batch.counts.values()), **batch.counts),
        warning_counts=batch.warning_counts,
        source=batch.source,
        output=batch.output,
        formats=[*batch.formats],
        cues=batch.cues,
        model=job.model,
        options=_shown_options(batch.options),
        metadata=job.user_metadata,
        webhook_url=job.webhook_url,
        manifest=batch.manifest,
        created_at=job.created_at,
        started_at=job.started_at,
        ended_at=job.ended_at,
    )


def _batch_message(job: Job, batch: Batch, workers: Sequence[Worker]) -> str | None:
    if job.status not in responses.ACTIVE:
        return None
    if job.error_message:
        return job.error_message
    if batch.listed_through is not None:
        return "Listing the source."
    needed = Requirement(job.model, batch.options.get("accelerator") or UNPINNED)
    is_served = any(worker.state == "ready" for worker in fleet.serving(workers, *needed))
    if batch.counts.get("processing") and job.model != AUTO and not is_served:
        return f"Waiting for a worker that serves {needed}."
    return None


def item_view(batch: Batch, item: BatchItem, job_message: str | None) -> batches.BatchItem:
    """Show an item. `job_message` is its job's error, for as long as the job has that."""
    error = None
    outputs: dict[str, str] = {}
    if code := item.error_code:
        message = item.error_message or job_message or "Its job has since been retried or deleted."
        error = Notice(code=code, message=message_for_tenant(batch.tenant, code, message))
    if item.status in ("completed", "unchanged"):
        outputs = {f: f"{batch.output}{item.name}{FORMATS[f].suffix}" for f in batch.formats}
    return batches.BatchItem(
        key=item.key,
        source=batch.source_folder + item.key,
        size=item.size,
        etag=item.etag,
        status=item.status,
        job_id=item.job_id,
        outputs=outputs,
        error=error,
        warnings=item.warnings,
    )


def worker_view(worker: Worker, tenant: str, may_use: Callable[[str], bool]) -> responses.Worker:
    view = responses.Worker.model_validate(worker, from_attributes=True)
    if tenant != DEFAULT_TENANT:
        view.detail = None
    if view.fallback_model and not may_use(view.fallback_model):
        view.fallback_model = None
    return view
