"""The deliver stage: one attempt to post an event, signed as Standard Webhooks specifies."""

import logging
from datetime import UTC, datetime

import httpx2
from standardwebhooks import Webhook

from stenofarm.errors import PermanentError
from stenofarm.farm import Farm
from stenofarm.models import jobs, tasks
from stenofarm.models.tables import Event
from stenofarm.workers.leases import Lease

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 15


def deliver(farm: Farm, lease: Lease) -> None:
    event_id = lease.claim.payload["event_id"]
    with farm.database.transaction() as session:
        job, _ = tasks.hold(session, lease.claim)
        event, secret = jobs.event_and_secret(session, job, event_id)
    failure = _post(farm, job.webhook_url or "", event, secret)
    if failure:
        logger.warning("%s: the webhook failed: %s", job.id, failure)
    delays = farm.settings.webhook_retry_seconds
    with farm.database.transaction() as session:
        job, task = tasks.hold(session, lease.claim)
        event, _ = jobs.event_and_secret(session, job, event_id)
        event.attempts += 1
        task.last_error = failure
        if failure is None:
            task.state, event.delivered_at = "done", datetime.now(UTC)
        elif event.attempts <= len(delays):
            tasks.postpone(session, task, delays[event.attempts - 1])
        else:
            task.state = "failed"


def _post(farm: Farm, url: str, event: Event, secret: str) -> str | None:
    """Give the reason if the receiver did not accept the event."""
    now = datetime.now(UTC)
    headers = {
        "Content-Type": "application/json",
        "webhook-id": event.id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret).sign(event.id, now, event.body),
    }
    try:
        with (
            farm.guard.client(TIMEOUT_SECONDS) as client,
            client.stream("POST", url, content=event.body, headers=headers) as response,
        ):
            return None if response.is_success else f"The receiver answered {response.status_code}."
    except PermanentError as refusal:
        return refusal.message
    except httpx2.HTTPError as error:
        return f"The receiver could not be reached ({type(error).__name__})."
