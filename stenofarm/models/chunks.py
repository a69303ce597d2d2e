"""The fan-out of a job into transcribe tasks, and the fan-in to its reduce task."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, takewhile

from sqlalchemy import exists, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from stenofarm.choice import AUTO
from stenofarm.errors import PermanentError
from stenofarm.models import jobs, tasks
from stenofarm.models.database import TASKS_CHANNEL, notify
from stenofarm.models.tables import OPEN, Job, Json, Task
from stenofarm.timebase import Span, to_seconds

# Changing this changes which chunks a rerun of prepare groups together.
PER_TASK = 8
# Progress stops here until the transcript is stored.
TRANSCRIBED_PROGRESS = 0.99


@dataclass(frozen=True)
class Batch:
    """A transcribe task's chunks. They lie end to end in object `key`, from sample `offset`."""

    key: str
    offset: int
    spans: Sequence[Span]

    @property
    def samples(self) -> int:
        return sum(span.length for span in self.spans)

    def singles(self) -> list["Batch"]:
        offsets = accumulate((span.length for span in self.spans), initial=self.offset)
        return [Batch(self.key, at, [span]) for at, span in zip(offsets, self.spans, strict=False)]

    def to_payload(self) -> Json:
        spans = [[span.start, span.end] for span in self.spans]
        return {"key": self.key, "offset": self.offset, "spans": spans}

    @classmethod
    def from_payload(cls, payload: Json) -> "Batch":
        return cls(payload["key"], payload["offset"], [Span(*span) for span in payload["spans"]])


def release(session: Session, job: Job, first_chunk: int, batch: Batch, cut_share: float) -> None:
    """A rerun of prepare cuts the same batches, and adds none twice."""
    fresh = insert(Task).values(
        job_id=job.id,
        kind="transcribe",
        ordinal=first_chunk,
        model="" if job.model == AUTO else job.model,
        pin=job.pin,
        payload=batch.to_payload(),
    )
    if session.scalar(fresh.on_conflict_do_nothing().returning(Task.id)) is not None:
        job.samples_cut += batch.samples
        job.cut_share = cut_share
        notify(session, TASKS_CHANNEL)


def finish_cutting(
    session: Session, job: Job, task: Task, length: int, damaged: Sequence[Span]
) -> None:
    task.state = "done"
    job.length, job.cut_share = length, 1.0
    job.damaged = [[span.start, span.end] for span in damaged]
    settle(session, job)


def finish_batch(session: Session, job: Job, task: Task, result_key: str, accelerator: str) -> None:
    task.state, task.result_key = "done", result_key
    samples, before = Batch.from_payload(task.payload).samples, job.samples_by_accelerator
    job.samples_transcribed += samples
    job.samples_by_accelerator = {**before, accelerator: before.get(accelerator, 0) + samples}
    # Its worker has a free slot.
    notify(session, TASKS_CHANNEL)
    settle(session, job)


def split(session: Session, task: Task) -> None:
    """Give each chunk a task of its own, so that one bad chunk cannot take seven with it."""
    first, *others = Batch.from_payload(task.payload).singles()
    task.payload = first.to_payload()
    session.add_all(
        Task(
            job_id=task.job_id,
            kind="transcribe",
            ordinal=ordinal,
            model=task.model,
            pin=task.pin,
            payload=single.to_payload(),
        )
        for ordinal, single in enumerate(others, task.ordinal + 1)
    )


def settle(session: Session, job: Job) -> None:
    """Move the locked job on, once it is wholly cut and no chunk is outstanding."""
    if job.samples_cut:
        share = job.cut_share * job.samples_transcribed / job.samples_cut
        job.progress = max(job.progress, TRANSCRIBED_PROGRESS * share)
    of_job = (Task.job_id == job.id, Task.kind == "transcribe")
    if job.length is None or session.scalar(select(exists().where(*of_job, Task.state.in_(OPEN)))):
        return
    failures = select(Task).where(*of_job, Task.state == "failed").order_by(Task.ordinal)
    if failed := session.scalars(failures).all():
        start = to_seconds(Batch.from_payload(failed[0].payload).spans[0].start)
        message = (
            f"{len(failed)} chunk(s) failed on every attempt, the first at {start} s: "
            f"{failed[0].last_error} The workers' logs have the details."
        )
        jobs.fail(session, job, PermanentError("chunk_failed", message))
    else:
        tasks.add(session, job, "reduce")


def result_keys(session: Session, job_id: str) -> list[str]:
    """The results in order, up to the first that is missing."""
    query = select(Task.result_key).where(Task.job_id == job_id, Task.kind == "transcribe")
    keys = session.scalars(query.order_by(Task.ordinal))
    return [key for key in takewhile(bool, keys) if key]
