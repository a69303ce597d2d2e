"""What becomes of a task that crashed, or whose worker vanished."""

from sqlalchemy.orm import Session

from stenofarm.errors import PermanentError
from stenofarm.models import chunks, jobs, tasks
from stenofarm.models.tables import Job, Task

MAX_FAILURES = 5
MAX_DELAY_SECONDS = 300
# No user waits for these, and dropping one would break a promise.
_NEVER_GIVEN_UP = ("deliver", "cleanup")


def record(session: Session, job: Job, task: Task, cause: str) -> None:
    """Try the held task again later, or give up on it."""
    task.failures += 1
    task.last_error = cause
    if task.kind == "transcribe":
        chunks.split(session, task)
    if task.failures < MAX_FAILURES or task.kind in _NEVER_GIVEN_UP:
        # The first retry is immediate: most failures are a worker that was killed.
        tasks.postpone(session, task, min(2 ** (task.failures - 1) - 1, MAX_DELAY_SECONDS))
        return
    task.state = "failed"
    if task.kind == "transcribe":
        chunks.settle(session, job)
    else:
        message = (
            f"The {task.kind} stage failed {task.failures} times. {cause} "
            "The workers' logs have the details."
        )
        jobs.fail(session, job, PermanentError(f"{task.kind}_failed", message))
