"""How a job with `model=auto` gets its model. Until then, no worker takes its chunks."""

from sqlalchemy import update
from sqlalchemy.orm import Session

from stenofarm.catalog.auto import (
    Served,
    best_for,
    best_for_any_language,
    best_language_detector,
    candidates,
)
from stenofarm.models import chunks, fleet, tasks
from stenofarm.models.chunks import Batch
from stenofarm.models.database import TASKS_CHANNEL, notify
from stenofarm.models.tables import Job, Task, Tenant
from stenofarm.models.tenants import may_name

# They are spread over the recording, so that an introduction in another language is outvoted.
SAMPLED_CHUNKS = 5


def choose_or_listen(session: Session, job: Job) -> None:
    """The locked job is wholly cut. Have its language found first, if the choice needs that."""
    served, language = _candidates(session, job), job.options.language
    sample = _sample(session, job)
    if language or not sample or not served or best_for_any_language(served):
        _assign(session, job, language, served)
    else:
        payload = {"batches": [batch.to_payload() for batch in sample]}
        model, samples = (
            best_language_detector(served),
            sum(batch.samples for batch in sample),
        )
        tasks.add(session, job, "identify", payload, model=model, samples=samples)


def choose_again(session: Session, job: Job) -> None:
    """The model that was to find the locked job's language is no longer served."""
    tasks.cancel_open(session, job, "identify")
    choose_or_listen(session, job)


def finish_listening(session: Session, job: Job, task: Task, language: str | None) -> None:
    tasks.finish(session, task)
    _assign(session, job, language, _candidates(session, job))


def served_for(session: Session, job: Job) -> Served:
    """Return the loaded models that the job's pin allows, and that its tenant may name."""
    default = fleet.default_model(session)
    allowed = session.get_one(Tenant, job.tenant).shared_models
    served = fleet.served_models(session, job.pin).items()
    return {model: can for model, can in served if may_name(job.tenant, model, default, allowed)}


def _candidates(session: Session, job: Job) -> Served:
    return candidates(served_for(session, job), job.options)


def _assign(session: Session, job: Job, language: str | None, served: Served) -> None:
    job.model = best_for(language, served) or fleet.default_model(session)
    held = update(Task).where(Task.job_id == job.id, Task.kind == "transcribe")
    session.execute(held.values(model=job.model))
    notify(session, TASKS_CHANNEL)


def _sample(session: Session, job: Job) -> list[Batch]:
    singles = [single for batch in chunks.batches(session, job) for single in batch.singles()]
    count = min(SAMPLED_CHUNKS, len(singles))
    return [singles[int((n + 0.5) * len(singles) / count)] for n in range(count)]
