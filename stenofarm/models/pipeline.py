"""Moves a job through the graph in `stages`: what each stage's end records, and what follows.

A function here that changes anything needs the job's row locked, and its task's if it takes one,
as by `tasks.lock_if_leased`. So two tasks that finish at once cannot both enqueue the next stage.
"""

from collections.abc import Iterable, Sequence, Set

from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from stenofarm.catalog.auto import (
    AUTO,
    Served,
    best_for,
    best_for_any_language,
    best_language_detector,
    candidates,
)
from stenofarm.errors import FarmError
from stenofarm.models import chunks, fleet, jobs, stages, tasks, tenants
from stenofarm.models.chunks import ChunkBatch
from stenofarm.models.database import TASKS_CHANNEL, notify
from stenofarm.models.stages import SKIPPABLE, TaskKind
from stenofarm.models.tables import Job, Json, Task, Tenant
from stenofarm.options import without_hints
from stenofarm.timebase import Span, to_seconds
from stenofarm.transcript.types import Media, Notice

# Progress stops here until the transcript is stored.
TRANSCRIBED_PROGRESS = 0.99
# The chunks that decide the language for `model=auto`. They are spread over the recording, so that
# an introduction in another language is outvoted.
SAMPLED_CHUNKS = 5
_CLUSTERING_PAYLOAD = {"cluster": True}
# How often the clustering task looks whether the words are known, should nothing wake it.
_CLUSTERING_POLL_SECONDS = 120


def finish_task(session: Session, job: Job, task: Task) -> None:
    """Mark a task as done, and enqueue whatever was waiting for it."""
    tasks.finish(session, task)
    advance_job(session, job, task.kind)


def advance_job(session: Session, job: Job, finished: TaskKind) -> None:
    """Update the job's progress, and enqueue each stage after `finished` that may now start.

    Chunks that failed for good fail the job here, once no other chunk is open, so that a retry has
    only them to redo. It does not wait for a skippable stage to do so.
    """
    if job.samples_chunked:
        share = job.chunked_fraction * job.samples_transcribed / job.samples_chunked
        job.progress = max(job.progress, TRANSCRIBED_PROGRESS * share)
    if job.length is None:
        # Prepare has not finished, and may enqueue more chunks.
        return
    if finished == "transcribe" and job.options.diarize:
        _wake_clustering(session, job)
    for stage in stages.successors(finished, job):
        # A stage with a single task has none left open when that one finishes.
        awaited = [
            before.name
            for before in stages.upstream(stage.name)
            if before.is_wanted(job) and (before.per_batch or before.name != finished)
        ]
        if tasks.any_open(session, job, [kind for kind in awaited if kind not in SKIPPABLE]):
            continue
        if "transcribe" in awaited and (failed := chunks.failed_tasks(session, job)):
            jobs.fail(session, job, _chunks_failed_error(failed))
            return
        if not tasks.any_open(session, job, [kind for kind in awaited if kind in SKIPPABLE]):
            tasks.enqueue_stage(session, job, stage)


def skip_stage(session: Session, job: Job, kind: TaskKind, cause: str) -> None:
    """Go on without a skippable stage, as the transcript is still worth having."""
    tasks.cancel_open(session, job, kind)
    setattr(job, SKIPPABLE[kind].error_attribute, cause.replace("\0", ""))
    advance_job(session, job, kind)


def _chunks_failed_error(failed: Sequence[Task]) -> FarmError:
    start = to_seconds(ChunkBatch.from_payload(failed[0].payload).spans[0].start)
    return FarmError(
        "chunk_failed",
        f"{len(failed)} chunk(s) failed on every attempt, the first at {start} s: "
        f"{failed[0].last_error} The workers' logs have the details. "
        "A retry of the job redoes only these.",
    )


# Prepare


def prepare_task(session: Session, job: Job) -> Task:
    return session.scalars(select(Task).where(Task.job_id == job.id, Task.kind == "prepare")).one()


def finish_prepare(
    session: Session, job: Job, task: Task, length: int, damaged: Sequence[Span], media: Media
) -> None:
    job.length, job.chunked_fraction = length, 1.0
    job.media = media.model_dump()
    job.damaged = [[span.start, span.end] for span in damaged]
    if "restore" in task.payload:
        # A retry had the decoded audio restored first.
        tasks.reopen(session, job, "transcribe")
    finish_task(session, job, task)


# Identify, for `model=auto`


def assign_model_or_identify(session: Session, job: Job) -> None:
    """Assign the job its model now, or enqueue an identify task if that depends on the language."""
    served, language = _candidate_models(session, job), job.options.language
    sample = _sample_chunks(session, job)
    if language or not sample or not served or best_for_any_language(served):
        _assign_model(session, job, language, served)
    else:
        payload = {"batches": [batch.to_payload() for batch in sample]}
        model, samples = best_language_detector(served), sum(batch.samples for batch in sample)
        tasks.enqueue(session, job, "identify", payload, model=model, samples=samples)


def restart_identify(session: Session, job: Job) -> None:
    """Start over, as the model that was to detect the language is no longer served."""
    tasks.cancel_open(session, job, "identify")
    assign_model_or_identify(session, job)


def finish_identify(session: Session, job: Job, task: Task, language: str | None) -> None:
    tasks.finish(session, task)
    _assign_model(session, job, language, _candidate_models(session, job))


def available_models(session: Session, job: Job) -> Served:
    """Return the loaded models that the job's pin allows, and that its tenant may use."""
    default = fleet.default_model(session)
    defaults = default, fleet.fallback_of(default, fleet.model_workers(session), None)
    allowed = session.get_one(Tenant, job.tenant).shared_models
    return {
        model: capabilities
        for model, capabilities in fleet.served_models(session, job.pin).items()
        if tenants.may_use_model(job.tenant, model, defaults, allowed)
    }


def _candidate_models(session: Session, job: Job) -> Served:
    return candidates(available_models(session, job), job.options)


def _assign_model(session: Session, job: Job, language: str | None, served: Served) -> None:
    job.model = best_for(language, served) or fleet.default_model(session)
    if not (can := served.get(job.model)) or can.fallback_model:
        job.stored_options = {**job.stored_options, "allow_fallback": True}
    _route_tasks(session, job)


def _route_tasks(session: Session, job: Job) -> None:
    waiting = update(Task).where(Task.job_id == job.id, Task.kind == "transcribe")
    session.execute(waiting.values(model=job.model))
    notify(session, TASKS_CHANNEL)


def _sample_chunks(session: Session, job: Job) -> list[ChunkBatch]:
    singles = [single for batch in chunks.list_batches(session, job) for single in batch.singles()]
    count = min(SAMPLED_CHUNKS, len(singles))
    return [singles[int((n + 0.5) * len(singles) / count)] for n in range(count)]


# Transcribe


def reassign_model(session: Session, job: Job, task: Task, model: str) -> None:
    """Hand the whole job to another model, and requeue the task that found that it must."""
    job.model = model
    _route_tasks(session, job)
    tasks.requeue(session, task)


def finish_transcribe(
    session: Session, job: Job, task: Task, result_key: str, accelerator: str
) -> None:
    task.result_key = result_key
    samples, before = ChunkBatch.from_payload(task.payload).samples, job.samples_by_accelerator
    job.samples_transcribed += samples
    # A chunk that was requeued for its language has been counted.
    if job.voted_languages is None:
        job.samples_by_accelerator = {**before, accelerator: before.get(accelerator, 0) + samples}
    finish_task(session, job, task)


def keep_first_results(session: Session, job: Job, task: Task) -> None:
    """Give up a task that was requeued for its language. Its first results are better than none."""
    job.samples_transcribed += task.samples
    finish_task(session, job, task)


# Diarize


def enqueue_diarization(session: Session, job: Job) -> None:
    """Add a task to embed each batch of chunks, unless the speakers are known from before."""
    if job.speakers_key is not None:
        return
    # Tasks from an earlier run of prepare may name other audio.
    session.execute(delete(Task).where(Task.job_id == job.id, Task.kind == "diarize"))
    job.speakers_error = None
    shared = {
        "job_id": job.id,
        "kind": "diarize",
        "share_key": job.tenant,
        "priority": job.options.priority,
    }
    batches = enumerate(chunks.list_batches(session, job))
    session.add_all(Task(ordinal=n, payload=batch.to_payload(), **shared) for n, batch in batches)
    notify(session, TASKS_CHANNEL)


def finish_embedding(session: Session, job: Job, task: Task, result_key: str) -> None:
    """Record one batch's speaker embeddings, and after the last enqueue the clustering task."""
    task.result_key = result_key
    tasks.finish(session, task)
    if not tasks.any_open(session, job, ["diarize"]):
        tasks.enqueue(session, job, "diarize", _CLUSTERING_PAYLOAD, clustering_delay(session, job))


def clustering_delay(session: Session, job: Job) -> float:
    """Return how long to park the clustering task, which needs the words: 0 once they are known."""
    return _CLUSTERING_POLL_SECONDS if tasks.any_open(session, job, ["transcribe"]) else 0


def _wake_clustering(session: Session, job: Job) -> None:
    if not clustering_delay(session, job):
        parked = select(Task).where(
            Task.job_id == job.id,
            Task.kind == "diarize",
            Task.state == "ready",
            Task.payload == _CLUSTERING_PAYLOAD,
        )
        if task := session.scalar(parked.with_for_update()):
            tasks.requeue(session, task)


def channel_activity_key(session: Session, job: Job) -> str | None:
    """Return the key of the channels' turns, if they were downmixed and each party has its own."""
    return prepare_task(session, job).result_key


def is_clustering(payload: Json) -> bool:
    return payload == _CLUSTERING_PAYLOAD


def embedding_keys(session: Session, job: Job) -> list[str]:
    query = select(Task.result_key).where(Task.job_id == job.id, Task.kind == "diarize")
    return [key for key in session.scalars(query.order_by(Task.ordinal)) if key]


def finish_clustering(session: Session, job: Job, task: Task, speakers_key: str) -> None:
    job.speakers_key = speakers_key
    finish_task(session, job, task)


# Reduce, and the stages after it


def finish_transcript(
    session: Session, job: Job, task: Task, transcript_key: str, warnings: Iterable[Notice]
) -> None:
    """Pass the transcript on to the next stage, or complete the job with it if none is wanted."""
    if task.kind == "reduce" and not job.options.redact:
        job.options_applied = True
    tasks.finish(session, task)
    if following := stages.successors(task.kind, job):
        payload = {"transcript": transcript_key, "warnings": jobs.storable_warnings(warnings)}
        tasks.enqueue(session, job, following[0].name, payload)
    else:
        jobs.complete(session, job, transcript_key, warnings)


def finish_redaction(
    session: Session,
    job: Job,
    task: Task,
    transcript_key: str,
    warnings: Iterable[Notice],
    masked_copy: tuple[str, int] | None,
) -> None:
    """Replace the recording by its masked copy, given as a key and a size, or by nothing."""
    job.options_applied, job.redacted_at = True, func.now()
    job.audio_key, job.audio_bytes = masked_copy or (None, None)
    job.stored_options = without_hints(job.stored_options)
    finish_transcript(session, job, task, transcript_key, warnings)


# Retrying an ended job


def has_work_left(job: Job, stored: Set[str]) -> bool:
    """Return whether an ended job has work left. `stored` has the keys of all its objects."""
    return job.status != "completed" or stages.any_skipped(job) or job.transcript_key not in stored


def retry_job(session: Session, job: Job, stored: Set[str]) -> None:
    """Resume an ended job, redoing only what is unfinished or missing from the `stored` keys."""
    if job.redacted_at or (job.audio_erased_at and job.options.redact):
        raise jobs.audio_erased_error(job, "Submit it again.")
    must_decode = _reset_lost_work(session, job, stored)
    # Its chunks are being erased, even if they are still listed.
    if job.audio_erased_at and (
        must_decode or job.transcript_key is None or stages.any_skipped(job)
    ):
        raise jobs.audio_erased_error(job, "Submit it again.")
    if job.audio_key and job.audio_key not in stored and (must_decode or job.length is None):
        message = "The recording is missing from the store. Submit it again."
        raise FarmError("recording_lost", message)
    job.status = "processing" if job.started_at else "queued"
    job.error_code = job.error_message = job.ended_at = None
    for skippable in SKIPPABLE.values():
        setattr(job, skippable.error_attribute, None)
    tasks.cancel_open(session, job, "cleanup", "index")
    if must_decode:
        # `finish_prepare` resumes the other tasks.
        task = prepare_task(session, job)
        task.state, task.payload = "cancelled", {**task.payload, "restore": True}
        tasks.reopen(session, job, "prepare")
        return
    # The stages after transcribe are enqueued anew, and those before or beside it resume.
    transcribe, before_reduce = stages.STAGES["transcribe"], stages.upstream("reduce")
    resumed = (s.name for s in before_reduce if transcribe not in stages.upstream(s.name))
    tasks.reopen(session, job, *resumed)
    if job.model == AUTO and job.length is not None:
        assign_model_or_identify(session, job)
    advance_job(session, job, "transcribe")


def _reset_lost_work(session: Session, job: Job, stored: Set[str]) -> bool:
    """Mark the work whose results are lost as not done. Return whether prepare must run again."""
    chunks.reset_lost_results(session, job, stored)
    if job.speakers_key and job.speakers_key not in stored:
        job.speakers_key = None
        return True
    batches = chunks.list_batches(session, job)
    needed = {batch.key for batch in batches}
    if job.options.diarize and job.speakers_key is None:
        needed.update(embedding_keys(session, job))
        needed.update(filter(None, [channel_activity_key(session, job)]))
    elif job.transcript_key and len(chunks.result_keys(session, job.id)) == len(batches):
        # Its languages were reviewed before, so stitching it again requeues no chunk.
        return False
    return not needed <= stored
