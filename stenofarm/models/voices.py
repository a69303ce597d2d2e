"""Each tenant's known voices, and the enrolments that produce their embeddings.

Tasks belong to a job, so an enrolment is a row of `jobs` that no tenant sees. It lives only while
the API's request waits for it: its cleanup task is enqueued with it, and the request keeps putting
that off. The request alone stores the voice, so none is left by a client or an API that has gone.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session, undefer

from stenofarm.errors import FarmError
from stenofarm.models import fleet, jobs, quotas, tasks
from stenofarm.models.database import from_now
from stenofarm.models.stages import STAGES, TaskKind
from stenofarm.models.tables import OPEN_STATES, Job, Json, Task, Voice, new_id
from stenofarm.services.objects import VoiceEmbedding

MAX_VOICES = 1000
MAX_CLIP_SECONDS = 300
MAX_CLIP_BYTES = 100 * 2**20
# A request is waiting, so its tasks go before any of the tenant's jobs.
_PRIORITY = 101


class Enrolment(NamedTuple):
    """What to embed. It is the payload of an enrolment's tasks."""

    name: str
    # The least speech that it accepts.
    min_seconds: float
    # A speaker's label in a completed job. Without them, the enrolment has a clip of its own.
    job_id: str | None = None
    speaker: str | None = None

    @classmethod
    def from_payload(cls, payload: Json) -> "Enrolment":
        return cls(**{name: payload[name] for name in cls._fields})


# Voices


def add(session: Session, tenant: str, embedded: VoiceEmbedding) -> Voice:
    check_limit(session, tenant)
    voice = Voice(
        id=new_id("voice"),
        tenant=tenant,
        name=embedded.name,
        network=embedded.network,
        samples=embedded.samples,
        embedding=embedded.embedding,
    )
    session.add(voice)
    session.flush()
    return voice


def check_limit(session: Session, tenant: str) -> None:
    """Raise unless the tenant may have one more voice. Other checks wait for this transaction."""
    quotas.lock_tenant(session, tenant)
    if (session.scalar(select(func.count()).where(Voice.tenant == tenant)) or 0) >= MAX_VOICES:
        message = f"A tenant may have {MAX_VOICES} voices. Erase one: GET /v1/voices lists them."
        raise FarmError("voice_limit", message)


def list_voices(session: Session, tenant: str) -> Sequence[Voice]:
    return session.scalars(select(Voice).where(Voice.tenant == tenant).order_by(Voice.id)).all()


def load_embeddings(session: Session, tenant: str) -> list[VoiceEmbedding]:
    query = select(Voice).where(Voice.tenant == tenant).options(undefer(Voice.embedding))
    return [
        VoiceEmbedding(voice.name, voice.network, voice.samples, voice.embedding)
        for voice in session.scalars(query.order_by(Voice.id))
    ]


def erase(session: Session, tenant: str, voice_id: str) -> bool:
    """Delete a voice. Return False if the tenant has none with this id."""
    own = delete(Voice).where(Voice.id == voice_id, Voice.tenant == tenant)
    return session.scalar(own.returning(Voice.id)) is not None


# Enrolments


def begin_enrolment(
    session: Session, enrolment: Enrolment, expiry_seconds: float, **columns: object
) -> None:
    """Insert an enrolment. It is erased after `expiry_seconds`, unless that is extended."""
    job = Job(is_internal=True, model="", stored_options={"priority": _PRIORITY}, **columns)
    session.add(job)
    session.flush()
    tasks.enqueue(session, job, "extract", enrolment._asdict())
    tasks.enqueue(session, job, "cleanup", {"erase": True}, expiry_seconds)


def extend_enrolment(session: Session, job_id: str, expiry_seconds: float) -> None:
    parked = update(Task).where(Task.job_id == job_id, Task.kind == "cleanup", Task.parked)
    session.execute(parked.values(not_before=from_now(expiry_seconds)))


def missing_worker(session: Session, job_id: str) -> TaskKind | None:
    """Return the stage worker that an enrolment is waiting for, if none is running."""
    pending = select(Task.kind).where(
        Task.job_id == job_id, Task.kind != "cleanup", Task.state.in_(OPEN_STATES)
    )
    workers = (STAGES[kind].runs_in or kind for kind in session.scalars(pending).all())
    return next((each for each in workers if not fleet.has_stage_worker(session, each)), None)


def finish_extract(session: Session, job: Job, task: Task, batch_payload: Json) -> None:
    tasks.finish(session, task)
    tasks.enqueue(session, job, "enrol", {**task.payload, "batch": batch_payload})


def finish_enrol(session: Session, job: Job, task: Task, embedding_key: str) -> None:
    tasks.finish(session, task)
    job.references_key = embedding_key
    jobs.end_enrolment(session, job, "completed")


def delete_enrolment(session: Session, job_id: str) -> None:
    """Delete an enrolment's rows. Its prefix is swept once its workers have stopped writing."""
    if job := jobs.find(session, job_id, lock=True):
        jobs.delete_rows(session, job, jobs.WRITERS_STOP_SECONDS)
