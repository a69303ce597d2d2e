"""GET /metrics. Every API reads the whole farm's from Postgres. They name no tenant."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import get_args

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from sqlalchemy.orm import Session

from stenofarm.api.access import TheFarm
from stenofarm.models import counters, fleet, gauges, usage
from stenofarm.models.tables import OPEN, TaskKind
from stenofarm.timebase import to_seconds

router = APIRouter()

Values = Mapping[tuple[str, ...], float]


@dataclass
class _Collected:
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


@router.get("/metrics", response_class=Response)
def get_metrics(farm: TheFarm) -> Response:
    with farm.database.transaction() as session:
        found = [m for part in (_work, _workers, _totals, _webhooks) for m in part(session)]
    return Response(generate_latest(_Collected(found)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _family(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    meaning: str,
    labels: Sequence[str],
    values: Values,
) -> Metric:
    family = kind(f"stenofarm_{name}", meaning, labels=labels)
    for key, value in sorted(values.items()):
        family.add_metric(key, value)
    return family


def _work(session: Session) -> Iterator[Metric]:
    tasks = {(kind, state): 0 for kind in get_args(TaskKind) for state in OPEN}
    groups = gauges.open_tasks(session)
    for group in groups:
        tasks[group.kind, group.state] += group.tasks
    backlog = gauges.backlog_seconds(groups, fleet.alive(session))
    seconds: Values = {(".".join(["transcribe", *kind]), *kind): n for kind, n in backlog.items()}
    yield _family(
        GaugeMetricFamily,
        "backlog_audio_seconds",
        "Audio that is not yet transcribed, by the kind of worker that it may go to.",
        ["queue", "model", "accelerator"],
        seconds,
    )
    by_labels: Values = {tuple(key): count for key, count in tasks.items()}
    yield _family(GaugeMetricFamily, "tasks", "Open tasks.", ["kind", "state"], by_labels)


def _workers(session: Session) -> Iterator[Metric]:
    kinds: defaultdict[tuple[str, ...], list[float | None]] = defaultdict(list)
    for worker in fleet.alive(session):
        if worker.state == "ready":
            speed = worker.speed and worker.speed * worker.slots
            kinds[worker.model, worker.accelerator].append(speed)
    labels = ["model", "accelerator"]
    counts = {kind: len(speeds) for kind, speeds in kinds.items()}
    yield _family(GaugeMetricFamily, "workers", "Model workers that are ready.", labels, counts)
    measured = {kind: fmean(filter(None, speeds)) for kind, speeds in kinds.items() if any(speeds)}
    meaning = "The mean speed of a worker's recent tasks, in times real time, times its slots."
    yield _family(GaugeMetricFamily, "worker_speed", meaning, labels, measured)
    stages = Counter((str(worker.stage),) for worker in fleet.alive_in_stages(session))
    meaning = "Workers that need no model."
    yield _family(GaugeMetricFamily, "stage_workers", meaning, ["stage"], dict(stages.items()))


def _totals(session: Session) -> Iterator[Metric]:
    ended, retries = counters.read(session, "jobs_ended"), counters.read(session, "retries")
    yield _family(CounterMetricFamily, "jobs_ended", "Jobs that have ended.", ["status"], ended)
    meaning = "Tasks that were sent again."
    yield _family(CounterMetricFamily, "retries", meaning, ["kind", "cause"], retries)
    heard: Values = {(): to_seconds(usage.total_samples(session))}
    yield _family(CounterMetricFamily, "audio_seconds", "All tenants' usage.", [], heard)


def _webhooks(session: Session) -> Iterator[Metric]:
    attempts, meaning = counters.read(session, "webhook_attempts"), "Attempts to post an event."
    yield _family(CounterMetricFamily, "webhook_attempts", meaning, ["outcome"], attempts)
    yield GaugeMetricFamily(
        "stenofarm_webhook_lag_seconds",
        "The age of the oldest event that is still being tried.",
        gauges.oldest_owed_event_seconds(session),
    )
    yield SummaryMetricFamily(
        "stenofarm_webhook_delay_seconds",
        "From a job's end to the delivery of its event.",
        int(counters.read(session, "webhook_delays").get((), 0)),
        counters.read(session, "webhook_delay_sum").get((), 0),
    )
