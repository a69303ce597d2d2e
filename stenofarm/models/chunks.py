"""The fan-out of a job into transcribe tasks, and the fan-in to its reduce task."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from itertools import accumulate, takewhile

from sqlalchemy import bindparam, delete, exists, select
from sqlalchemy.orm import Session

from stenofarm.catalog.auto import AUTO
from stenofarm.errors import FarmError
from stenofarm.models import jobs, speakers, tasks
from stenofarm.models.database import TASKS_CHANNEL, notify
from stenofarm.models.tables import OPEN, Job, Json, Task
from stenofarm.timebase import Span, to_seconds
from stenofarm.transcript.review import Verdict
from stenofarm.transcript.types import Media

# Changing this changes which chunks a rerun of prepare groups together.
PER_TASK = 8
# Progress stops here until the transcript is stored.
TRANSCRIBED_PROGRESS = 0.99

_OF_JOB = (Task.job_id == bindparam("job"), Task.kind == "transcribe")
_ANY_OPEN = select(
    exists().where(
        Task.job_id == bindparam("job"),
        Task.kind.in_(("prepare", "transcribe")),
        Task.state.in_(OPEN),
    )
)
_IN_ORDER = select(Task).where(*_OF_JOB).order_by(Task.ordinal)
_FAILED = _IN_ORDER.where(Task.state == "failed")


@dataclass(frozen=True)
class Batch:
    """A transcribe task's chunks. They lie end to end in object `key`, from sample `offset`."""

    key: str
    offset: int
    spans: Sequence[Span]
    # One for each span, or none if the channels were mixed.
    channels: Sequence[int] = ()

    @property
    def samples(self) -> int:
        return sum(span.length for span in self.spans)

    def singles(self) -> list["Batch"]:
        offsets = accumulate((span.length for span in self.spans), initial=self.offset)
        return [
            Batch(self.key, at, [span], self.channels[index : index + 1])
            for index, (at, span) in enumerate(zip(offsets, self.spans, strict=False))
        ]

    def to_payload(self) -> Json:
        spans = [[span.start, span.end] for span in self.spans]
        return {
            "key": self.key,
            "offset": self.offset,
            "spans": spans,
            "channels": [*self.channels],
        }

    @classmethod
    def from_payload(cls, payload: Json) -> "Batch":
        spans = [Span(*span) for span in payload["spans"]]
        return cls(payload["key"], payload["offset"], spans, payload.get("channels", ()))


def _transcribe_task(job: Job, ordinal: int, batch: Batch) -> Task:
    return Task(
        job_id=job.id,
        kind="transcribe",
        ordinal=ordinal,
        model="" if job.model == AUTO else job.model,
        pin=job.pin,
        payload=batch.to_payload(),
        party=job.tenant,
        priority=job.options.priority,
        samples=batch.samples,
    )


def batches(session: Session, job: Job) -> list[Batch]:
    """All that have been released, in order."""
    query = select(Task.payload).where(Task.job_id == job.id, Task.kind == "transcribe")
    return [
        Batch.from_payload(payload) for payload in session.scalars(query.order_by(Task.ordinal))
    ]


def release(session: Session, job: Job, first_chunk: int, batch: Batch, cut_share: float) -> None:
    session.add(_transcribe_task(job, first_chunk, batch))
    job.samples_cut += batch.samples
    job.cut_share = cut_share
    notify(session, TASKS_CHANNEL)


def withdraw(session: Session, job: Job, first_chunk: int) -> None:
    """Drop the tasks from this chunk on, done or not: prepare now cuts at other samples."""
    dropped = delete(Task).where(
        Task.job_id == job.id, Task.kind == "transcribe", Task.ordinal >= first_chunk
    )
    for state, payload in session.execute(dropped.returning(Task.state, Task.payload)):
        samples = Batch.from_payload(payload).samples
        job.samples_cut -= samples
        job.samples_transcribed -= samples if state == "done" else 0


def finish_cutting(
    session: Session,
    job: Job,
    task: Task,
    length: int,
    damaged: Sequence[Span],
    media: Media | None = None,
) -> None:
    tasks.finish(session, task)
    job.length, job.cut_share = length, 1.0
    job.media = media.model_dump() if media else None
    job.damaged = [[span.start, span.end] for span in damaged]
    if is_cut_again(task.payload):
        tasks.reopen(session, job, "transcribe")
    if job.options.diarize and job.speakers_key is None:
        speakers.begin(session, job, (batch.to_payload() for batch in batches(session, job)))
    settle(session, job)


def forget_lost_results(session: Session, job: Job, stored: Set[str]) -> None:
    """The locked job has ended. Tasks whose results are not among `stored` count as cancelled."""
    for task in session.scalars(_IN_ORDER, {"job": job.id}).all():
        if task.result_key and task.result_key not in stored:
            job.samples_transcribed -= task.samples if task.state == "done" else 0
            task.state, task.result_key = "cancelled", None
            task.payload = Batch.from_payload(task.payload).to_payload()


def prepare_task(session: Session, job: Job) -> Task:
    return session.scalars(select(Task).where(Task.job_id == job.id, Task.kind == "prepare")).one()


def cut_again(session: Session, job: Job) -> None:
    """Have prepare restore the locked job's decoded audio, and then take up its other tasks."""
    task = prepare_task(session, job)
    task.state, task.payload = "cancelled", {**task.payload, "restore": True}
    tasks.reopen(session, job, "prepare")


def is_cut_again(payload: Json) -> bool:
    return "restore" in payload


def finish_batch(session: Session, job: Job, task: Task, result_key: str, accelerator: str) -> None:
    task.result_key = result_key
    tasks.finish(session, task)
    samples, before = Batch.from_payload(task.payload).samples, job.samples_by_accelerator
    job.samples_transcribed += samples
    if job.voted_languages is None:
        job.samples_by_accelerator = {**before, accelerator: before.get(accelerator, 0) + samples}
    settle(session, job)


def send_back(session: Session, job: Job, task: Task, verdict: Verdict) -> None:
    """The held reduce task ends without a transcript. Earlier results stand until replaced."""
    tasks.finish(session, task)
    job.voted_languages = verdict.languages
    for each in session.scalars(_IN_ORDER, {"job": job.id}).all():
        count = len(each.payload["spans"])
        if again := [index for index in range(count) if each.ordinal + index in verdict.chunks]:
            each.payload = {**each.payload, "again": again, "results": each.result_key}
            each.failures = 0
            job.samples_transcribed -= each.samples
            tasks.postpone(session, each)


def is_sent_back(task: Task) -> bool:
    return "again" in task.payload


def keep_earlier(session: Session, job: Job, task: Task) -> None:
    """The held task was sent back and cannot be done. Its first results are better than none."""
    tasks.finish(session, task)
    job.samples_transcribed += task.samples
    settle(session, job)


def split(session: Session, job: Job, task: Task) -> None:
    """Give each chunk a task of its own, so that one bad chunk cannot take seven with it."""
    first, *others = Batch.from_payload(task.payload).singles()
    task.payload, task.samples = first.to_payload(), first.samples
    session.add_all(
        _transcribe_task(job, ordinal, single)
        for ordinal, single in enumerate(others, task.ordinal + 1)
    )


def settle(session: Session, job: Job) -> None:
    """Move the locked job on, once it is wholly cut and no chunk is outstanding."""
    if job.samples_cut:
        share = job.cut_share * job.samples_transcribed / job.samples_cut
        job.progress = max(job.progress, TRANSCRIBED_PROGRESS * share)
    if job.length is None or session.scalar(_ANY_OPEN, {"job": job.id}):
        return
    if failed := session.scalars(_FAILED, {"job": job.id}).all():
        start = to_seconds(Batch.from_payload(failed[0].payload).spans[0].start)
        message = (
            f"{len(failed)} chunk(s) failed on every attempt, the first at {start} s: "
            f"{failed[0].last_error} The workers' logs have the details. "
            "A retry of the job redoes only these."
        )
        jobs.fail(session, job, FarmError("chunk_failed", message))
    elif not speakers.is_under_way(session, job):
        tasks.add(session, job, "reduce")


def result_keys(session: Session, job_id: str) -> list[str]:
    """The results in order, up to the first that is missing."""
    query = select(Task.result_key).where(Task.job_id == job_id, Task.kind == "transcribe")
    keys = session.scalars(query.order_by(Task.ordinal))
    return [key for key in takewhile(bool, keys) if key]


def reach(session: Session, job: Job, count: int) -> int:
    """Where the first so many tasks end. Of separate channels, the last chunk may not end last."""
    return max((s.end for batch in batches(session, job)[:count] for s in batch.spans), default=0)
