"""The client's one exception."""

from stenofarm.schemas.responses import Job

# The codes of a farm that may be back in a moment.
AWAY = ("unreachable", "unavailable")


class StenofarmError(Exception):
    """A refused request, a failed job or a farm out of reach. `code` is stable.

    `retry_after` is the seconds that the farm asked us to wait, if it did.
    """

    def __init__(
        self, code: str, message: str, status: int | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(code, message, status)
        self.code = code
        self.message = message
        self.status = status
        self.retry_after = retry_after

    def __str__(self) -> str:
        return self.message


def require_completed(job: Job) -> None:
    if job.error:
        raise StenofarmError(job.error.code, job.error.message)
    if job.status != "completed":
        raise StenofarmError("cancelled", "The job was cancelled.")
