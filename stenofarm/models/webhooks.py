"""Webhooks: the transactional outbox, the retry schedule, and the log of attempts.

Each event has a deliver task, which `workers/stages/deliver` runs once for each attempt.
"""

import json
import re
import zlib
from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from stenofarm.models import metrics, tasks
from stenofarm.models.dialects import dialect_for_job
from stenofarm.models.tables import (
    OPEN_STATES,
    Batch,
    DeliveryAttempt,
    Event,
    Job,
    Json,
    Task,
    new_id,
)
from stenofarm.models.views import batch_view
from stenofarm.schemas import responses

# A URL's origin, and its first folder. What follows often differs from job to job.
_RECEIVER = re.compile(r"([^/]*//[^/?#]*)/?([^/?#]*)|")
# So may those two, and the dispatcher's work grows with the number of share keys. So each is hashed
# into one of this many buckets.
_BUCKETS = 256


def enqueue_event(session: Session, job: Job) -> None:
    """Write the event of a job that is ending, or its dialect's events, and the deliver tasks."""
    for body in _event_bodies(session, job):
        event = Event(id=new_id("evt"), job_id=job.id, body=json.dumps(body), attempts=0)
        session.add(event)
        _enqueue_delivery(session, job, event)


def _event_bodies(session: Session, job: Job) -> list[Json]:
    if not job.is_batch:
        return dialect_for_job(job).webhook_bodies(job)
    data = batch_view(job, session.get_one(Batch, job.id)).model_dump(mode="json")
    return [{"type": f"batch.{job.status}", "timestamp": data["ended_at"], "data": data}]


def redeliver(session: Session, job: Job, event_id: str) -> responses.WebhookEvent | None:
    """Restart an event's retry schedule now, under the same id. The job must be locked.

    Return the event, or None if the job has no such one.
    """
    event = next((each for each in _list_events(session, job) if each.id == event_id), None)
    if event is None:
        return None
    if (task := _open_task(session, event, lock=True)) is None:
        _enqueue_delivery(session, job, event)
    else:
        task.payload = {**task.payload, "earlier_attempts": event.attempts}
        if task.state == "ready":
            tasks.requeue(session, task)
    return _event_view(session, job, event)


def _enqueue_delivery(session: Session, job: Job, event: Event) -> None:
    origin, folder = (
        zlib.crc32(part.encode()) for part in _RECEIVER.findall(job.webhook_url or "")[0]
    )
    share_key = f"{job.tenant} {origin % _BUCKETS}/{folder % _BUCKETS}"
    payload = {"event_id": event.id, "earlier_attempts": event.attempts}
    tasks.enqueue(session, job, "deliver", payload, share_key=share_key)


def event_for_task(session: Session, task: Task) -> Event:
    return session.get_one(Event, task.payload["event_id"])


def record_attempt_and_retry(
    session: Session,
    task: Task,
    seconds: float,
    status_code: int | None,
    error: str | None,
    delays: Sequence[float],
) -> None:
    """Log an attempt of the locked deliver task. If it failed, retry after the next of `delays`."""
    event, now = event_for_task(session, task), session.execute(select(func.now())).scalar_one()
    at = now - timedelta(seconds=seconds)
    session.add(
        DeliveryAttempt(
            event_id=event.id, at=at, seconds=seconds, status_code=status_code, error=error
        )
    )
    retries = event.attempts - task.payload.get("earlier_attempts", 0)
    event.attempts += 1
    task.last_error = error
    metrics.increment(session, "webhook_attempts", "failed" if error else "delivered")
    if error is None:
        tasks.finish(session, task)
        if event.delivered_at is None:
            event.delivered_at = now
            delay = (now - event.created_at).total_seconds()
            metrics.increment(session, "webhook_delays")
            metrics.increment(session, "webhook_delay_sum", amount=delay)
    elif retries < len(delays):
        tasks.requeue(session, task, delays[retries])
    else:
        tasks.finish(session, task, "failed")


def _list_events(session: Session, job: Job) -> list[Event]:
    query = select(Event).where(Event.job_id == job.id).order_by(Event.created_at, Event.id)
    return list(session.scalars(query))


def last_status_code(session: Session, job: Job) -> int | None:
    attempts = select(DeliveryAttempt.status_code).join(Event).where(Event.job_id == job.id)
    return session.scalar(attempts.order_by(DeliveryAttempt.id.desc()).limit(1))


def log_view(session: Session, job: Job) -> responses.WebhookLog:
    events = _list_events(session, job)
    return responses.WebhookLog(events=[_event_view(session, job, event) for event in events])


def _event_view(session: Session, job: Job, event: Event) -> responses.WebhookEvent:
    task, body = _open_task(session, event), json.loads(event.body)
    attempts = (
        select(DeliveryAttempt)
        .where(DeliveryAttempt.event_id == event.id)
        .order_by(DeliveryAttempt.id)
    )
    return responses.WebhookEvent(
        id=event.id,
        type=dialect_for_job(job).event_type(body),
        created_at=event.created_at,
        delivered_at=event.delivered_at,
        next_attempt_at=task.not_before if task else None,
        attempts=[
            responses.WebhookAttempt.model_validate(attempt, from_attributes=True)
            for attempt in session.scalars(attempts)
        ],
    )


def _open_task(session: Session, event: Event, lock: bool = False) -> Task | None:
    query = select(Task).where(
        Task.job_id == event.job_id,
        Task.kind == "deliver",
        Task.state.in_(OPEN_STATES),
        Task.payload["event_id"].astext == event.id,
    )
    return session.scalar(query.with_for_update() if lock else query)
