"""The deliver stage: one attempt to post an event, signed as Standard Webhooks specifies.

`webhooks.record_attempt_and_retry` schedules the next attempt.
"""

import logging
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial

import httpx2
from standardwebhooks import Webhook

from stenofarm.errors import FarmError
from stenofarm.farm import Farm
from stenofarm.models import audit, jobs, tasks, tenants, webhooks
from stenofarm.models.dialects import dialect_for_job
from stenofarm.models.tables import Event, Job
from stenofarm.models.transcripts import TranscriptSource
from stenofarm.services import credentials
from stenofarm.workers.process.leases import Lease

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 15
# A body that holds a whole transcript gets more time.
_SLOWEST_BYTES_PER_SECOND = 10**6


def deliver(farm: Farm, lease: Lease) -> None:
    with farm.database.transaction() as session:
        job, task = tasks.lock_if_leased(session, lease.claim)
        event = webhooks.event_for_task(session, task)
        secrets = tenants.signing_secrets(session, job.tenant)
    start = time.monotonic()
    status, failure = _post(farm, job, event, secrets)
    seconds = round(time.monotonic() - start, 3)
    if failure:
        logger.warning("The webhook failed", extra={"status_code": status, "seconds": seconds})
    with farm.database.transaction() as session:
        job, task = tasks.lock_if_leased(session, lease.claim)
        delays = farm.settings.webhook_retry_seconds
        webhooks.record_attempt_and_retry(session, task, seconds, status, failure, delays)
        if not failure:
            jobs.expire_webhook_credentials(session, job)


def _post(
    farm: Farm, job: Job, event: Event, secrets: Sequence[str]
) -> tuple[int | None, str | None]:
    """Return the receiver's status code, and the reason if it did not accept the event."""
    limit = TIMEOUT_SECONDS
    try:
        receiver = _receiver(farm, job)
        body, method, extra = dialect_for_job(job).webhook_request(
            farm.database, job, event.body, partial(_open_transcript, farm, job)
        )
        headers = {**receiver.headers, **extra, **_signed_headers(event.id, body, secrets)}
        limit += len(body) // _SLOWEST_BYTES_PER_SECOND
        with (
            farm.guard.client(limit, limit) as client,
            client.stream(method, receiver.url, content=body, headers=headers) as response,
        ):
            status = response.status_code
            return status, None if response.is_success else f"The receiver answered {status}."
    except FarmError as refusal:
        return None, refusal.message
    except httpx2.TimeoutException:
        return None, f"The receiver did not answer within {limit} s."
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        return None, f"The receiver could not be reached ({type(error).__name__})."


def _open_transcript(farm: Farm, job: Job, key_id: str) -> TranscriptSource:
    """Return the transcript for a webhook that holds it, and audit that as a read by the key."""
    if job.transcript_key is None:
        raise FarmError("not_ready", "The transcript is being built again.")
    with farm.database.transaction() as session:
        actor = audit.Actor("key", key_id)
        audit.record(session, job.tenant, actor, "transcript.read", job.id, detail="webhook")
    return TranscriptSource(farm.database, farm.storage, job)


def _signed_headers(event_id: str, body: bytes, secrets: Sequence[str]) -> dict[str, str]:
    now = datetime.now(UTC)
    signatures = (Webhook(secret).sign(event_id, now, body.decode()) for secret in secrets)
    return {
        "Content-Type": "application/json",
        "webhook-id": event_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": " ".join(signatures),
    }


def _receiver(farm: Farm, job: Job) -> credentials.Endpoint:
    if job.webhook_credentials_key:
        return credentials.load(farm.storage, job.webhook_credentials_key, "webhook_url")
    return webhook_in_row(job)


def webhook_in_row(job: Job) -> credentials.Endpoint:
    """Read the webhook from the job's row. One from before migration 0007 has credentials there."""
    headers = dialect_for_job(job).webhook_headers(job.dialect_data or {})
    return credentials.Endpoint(job.webhook_url or "", headers)
