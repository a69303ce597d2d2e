"""What becomes of a task that crashed or whose worker vanished."""

from collections.abc import Sequence

from sqlalchemy.orm import Session

from stenofarm.errors import FarmError, TransientFetchError
from stenofarm.models import chunks, counters, jobs, tasks
from stenofarm.models.tables import WORK_KINDS, Job, Task
from stenofarm.models.views import log_if_withheld, told

MAX_FAILURES = 5
MAX_DELAY_SECONDS = 300
# From so many failures, the death of its worker makes a task a suspect.
SUSPECT_FAILURES = 3
ROOM_DELAY_SECONDS = 10


def record_death(session: Session, job: Job, task: Task, cause: str) -> None:
    """The held task's worker has ended. Any of its tasks may have been the cause."""
    if task.started_at is None:
        # Except one that had not begun.
        tasks.postpone(session, task)
        return
    record(session, job, task, cause)
    task.is_suspect = task.failures >= SUSPECT_FAILURES and task.kind in WORK_KINDS


def record(session: Session, job: Job, task: Task, cause: str) -> None:
    """Try the held task again later, or give up on it."""
    task.failures += 1
    task.last_error = cause
    if task.kind == "transcribe" and not chunks.is_sent_back(task):
        chunks.split(session, job, task)
    # To give up a delivery or a cleanup would break a promise.
    if task.failures < MAX_FAILURES or task.kind not in WORK_KINDS:
        counters.add(session, "retries", task.kind, "crash")
        # The first retry is immediate: most failures are a worker that was killed.
        tasks.postpone(session, task, min(2 ** (task.failures - 1) - 1, MAX_DELAY_SECONDS))
    elif chunks.is_sent_back(task):
        chunks.keep_earlier(session, job, task)
    else:
        _give_up(session, job, task, cause)


def _give_up(session: Session, job: Job, task: Task, cause: str) -> None:
    tasks.finish(session, task, "failed")
    if task.kind == "transcribe":
        chunks.settle(session, job)
    else:
        message = (
            f"The {task.kind} stage failed {task.failures} times. {cause} "
            "The workers' logs have the details."
        )
        _fail(session, job, task, FarmError(f"{task.kind}_failed", message))


def _fail(session: Session, job: Job, task: Task, error: FarmError) -> None:
    if task.kind == "diarize":
        do_without_speakers(session, job, error.message)
    else:
        jobs.fail(session, job, error)


def do_without_speakers(session: Session, job: Job, cause: str) -> None:
    """The locked job's diarization has failed. Its transcript is still worth having."""
    tasks.cancel_open(session, job, "diarize")
    job.speakers_error = cause.replace("\0", "")
    chunks.settle(session, job)


def wait_for_service(session: Session, task: Task, delay: float) -> None:
    """An outage is not the held task's fault, so it costs no attempt."""
    counters.add(session, "retries", task.kind, "outage")
    tasks.postpone(session, task, delay)


def wait_for_room(session: Session, job: Job, task: Task) -> None:
    """The held task has audio to decode, and the disk has no room for it."""
    counters.add(session, "retries", task.kind, "disk")
    tasks.postpone(session, task, ROOM_DELAY_SECONDS)
    job.error_message = "Waiting for room on the farm's data disk. Deleting jobs makes some."


def refuse(session: Session, job: Job, task: Task, error: FarmError) -> None:
    """The held task found that its job cannot be done."""
    tasks.finish(session, task, "failed")
    log_if_withheld(error)
    message = told(job.tenant, error.code, error.message)
    _fail(session, job, task, FarmError(error.code, message))


def wait_for_source(
    session: Session, job: Job, task: Task, error: TransientFetchError, delays: Sequence[float]
) -> None:
    """Fetch the recording again after the next of `delays`, or fail the job if none is left."""
    if task.failures >= len(delays):
        message = f"{error.message} It was tried {task.failures + 1} times."
        refuse(session, job, task, FarmError(error.code, message))
        return
    counters.add(session, "retries", task.kind, "source")
    tasks.postpone(session, task, delays[task.failures])
    task.failures += 1
    # Without an error's code, this says what the job is waiting for.
    job.error_message = (
        f"Trying the download again (attempt {task.failures + 1} of {len(delays) + 1}). "
        + error.message.replace("\0", "")
    )


def forget_fetch_failures(job: Job, task: Task) -> None:
    """The recording is stored, so its host's faults must not use up the task's attempts."""
    task.failures, job.error_message = 0, None
