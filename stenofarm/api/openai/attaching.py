"""OpenAI's SDKs retry by themselves with no idempotency key, so we make one of what they send."""

from fastapi import Request

from stenofarm.api.auth import Account
from stenofarm.api.jobs.submit import Admission, Audio, Resolved, digest_of
from stenofarm.farm import Farm
from stenofarm.models import jobs
from stenofarm.schemas import responses
from stenofarm.schemas.request import JobRequest

# A retry may still be uploading when the job ends.
LATE_RETRY_SECONDS = 3600


class Attaching(Admission):
    """The same recording with the same options joins the job that is under way."""

    def __init__(self, farm: Farm, caller: Account, http: Request) -> None:
        super().__init__(farm, caller, None)
        self._is_retry = http.headers.get("x-stainless-retry-count", "0") != "0"

    def check_room(self) -> None:
        """A retry's own job may be what fills the queue."""
        if not self._is_retry:
            super().check_room()

    def record(
        self, request: JobRequest, resolved: Resolved, audio: Audio | None = None
    ) -> responses.Job:
        self.idempotency_key = f"openai-{digest_of(request, audio)}"
        with self.farm.database.transaction() as session:
            grace = LATE_RETRY_SECONDS if self._is_retry else 0
            jobs.release_idempotency_key(
                session, self.tenant, self.idempotency_key, ended_seconds_ago=grace
            )
        return super().record(request, resolved, audio)
