"""The retry policy: what happens to a task that raised, or whose worker died.

- A crash or a worker's death costs an attempt, and is retried with exponential backoff.
- An outage or a full disk is not the task's fault, so it costs none, and is waited out.
- A transient fault in fetching `audio_url` is retried on a schedule of its own.
- Any other `FarmError` is never retried.

Each function needs the job and the task locked, as by `tasks.lock_if_leased`. A webhook that its
receiver refuses is no failure of the task: `webhooks.record_attempt_and_retry` handles that.
"""

from collections.abc import Sequence

from sqlalchemy.orm import Session

from stenofarm.errors import FarmError, TransientFetchError
from stenofarm.models import chunks, jobs, metrics, pipeline, tasks, views
from stenofarm.models.stages import STAGES
from stenofarm.models.tables import Job, Task

MAX_FAILURES = 5
MAX_BACKOFF_SECONDS = 300
# From this many failures, a worker's death makes its task run in isolation.
ISOLATE_AFTER_FAILURES = 3
DISK_FULL_DELAY_SECONDS = 10


def record_worker_death(session: Session, job: Job, task: Task, cause: str) -> None:
    """Count a worker's death against its task, since any that had started may be the cause."""
    if task.started_at is None:
        tasks.requeue(session, task)
        return
    record_crash(session, job, task, cause)
    is_limited = not STAGES[task.kind].retried_forever
    task.run_isolated = task.failures >= ISOLATE_AFTER_FAILURES and is_limited


def record_crash(session: Session, job: Job, task: Task, cause: str) -> None:
    """Requeue the task with exponential backoff, or give it up after `MAX_FAILURES`."""
    task.failures += 1
    task.last_error = cause
    if task.kind == "transcribe" and not chunks.is_requeued_for_language(task):
        chunks.split(session, job, task)
    if task.failures < MAX_FAILURES or STAGES[task.kind].retried_forever:
        metrics.increment(session, "retries", task.kind, "crash")
        # The first retry is immediate: most failures are a worker that was killed.
        tasks.requeue(session, task, min(2 ** (task.failures - 1) - 1, MAX_BACKOFF_SECONDS))
    elif chunks.is_requeued_for_language(task):
        pipeline.keep_first_results(session, job, task)
    else:
        _give_up(session, job, task, cause)


def fail_permanently(session: Session, job: Job, task: Task, error: FarmError) -> None:
    """Fail a task at once, for an error that no retry would change."""
    tasks.finish(session, task, "failed")
    views.log_if_withheld(error)
    message = views.message_for_tenant(job.tenant, error.code, error.message)
    _fail_stage(session, job, task, FarmError(error.code, message))


def retry_after_outage(session: Session, task: Task, delay: float) -> None:
    metrics.increment(session, "retries", task.kind, "outage")
    tasks.requeue(session, task, delay)


def retry_after_disk_full(session: Session, job: Job, task: Task) -> None:
    metrics.increment(session, "retries", task.kind, "disk")
    tasks.requeue(session, task, DISK_FULL_DELAY_SECONDS)
    job.error_message = "Waiting for room on the farm's data disk. Deleting jobs makes some."


def retry_fetch(
    session: Session, job: Job, task: Task, error: TransientFetchError, delays: Sequence[float]
) -> None:
    """Fetch the recording again after the next of `delays`, or fail the job if none is left."""
    if task.failures >= len(delays):
        message = f"{error.message} It was tried {task.failures + 1} times."
        fail_permanently(session, job, task, FarmError(error.code, message))
        return
    metrics.increment(session, "retries", task.kind, "source")
    tasks.requeue(session, task, delays[task.failures])
    task.failures += 1
    # Without an `error_code`, this is shown as what the job is waiting for.
    job.error_message = (
        f"Trying the download again (attempt {task.failures + 1} of {len(delays) + 1}). "
        + error.message.replace("\0", "")
    )


def reset_fetch_attempts(job: Job, task: Task) -> None:
    """Restore prepare's attempts once the recording is stored: they went on its host's faults."""
    task.failures, job.error_message = 0, None


def _give_up(session: Session, job: Job, task: Task, cause: str) -> None:
    tasks.finish(session, task, "failed")
    if task.kind == "transcribe":
        # The job fails only once its other chunks have ended.
        pipeline.advance_job(session, job, task.kind)
    else:
        message = (
            f"The {task.kind} stage failed {task.failures} times. {cause} "
            "The workers' logs have the details."
        )
        _fail_stage(session, job, task, FarmError(f"{task.kind}_failed", message))


def _fail_stage(session: Session, job: Job, task: Task, error: FarmError) -> None:
    if STAGES[task.kind].skippable:
        pipeline.skip_stage(session, job, task.kind, error.message)
    else:
        jobs.fail(session, job, error)
