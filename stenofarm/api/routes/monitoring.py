"""Prometheus metrics, and the probes for load balancers.

Every API reads the whole farm's metrics from Postgres. They name no tenant, and without the
operator's key a model outside the catalogue has an opaque label.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import fmean
from typing import get_args

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from sqlalchemy.orm import Session

from stenofarm.api.auth import Bearer, FarmDep
from stenofarm.api.errors import error_response
from stenofarm.catalog.auto import AUTO
from stenofarm.catalog.models import MODELS
from stenofarm.errors import FarmError
from stenofarm.models import fleet, metrics, quotas, tenants
from stenofarm.models.stages import TaskKind
from stenofarm.models.tables import OPEN_STATES
from stenofarm.services.disk import Disk
from stenofarm.services.outages import describe_for_operator
from stenofarm.settings import DEFAULT_TENANT
from stenofarm.timebase import to_seconds

router = APIRouter()

Values = Mapping[tuple[str, ...], float]
# Within the 5 s that probes commonly get.
READY_SECONDS = 4
# Checks of a service that hangs must not use up the threads that serve requests.
_CHECKS = ThreadPoolExecutor(8, "readyz")


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz")
async def alive() -> dict[str, str]:
    return {"status": "ok"}


@router.head("/readyz", include_in_schema=False)
@router.get("/readyz", response_model=dict[str, str])
async def ready(request: Request, farm: FarmDep) -> Response:
    """Intake needs a database that takes writes, and the store. Jobs can wait for the rest."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + READY_SECONDS
    checks = {"the database": farm.database.check, "the object store": farm.storage.check}
    for service, check in checks.items():
        try:
            async with asyncio.timeout_at(deadline):
                await loop.run_in_executor(_CHECKS, check)
        except Exception as error:
            if not (isinstance(error, TimeoutError) or describe_for_operator(error)):
                raise
            detail = f"The farm cannot reach {service}. `stenofarm doctor` says why."
            return error_response(
                request, FarmError("unavailable", detail), {"Retry-After": str(READY_SECONDS)}
            )
    return JSONResponse({"status": "ok"})


@dataclass
class _StaticCollector:
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


@router.get("/metrics", response_class=Response)
def get_metrics(farm: FarmDep, bearer: Bearer) -> Response:
    with farm.database.transaction() as session:
        # A scraper may send a token that is meant for a proxy, so no key is refused.
        principal = tenants.find_by_key(session, bearer.credentials) if bearer else None
        tenant = principal.tenant.name if principal and principal.state == "active" else None
        is_operator = tenant == DEFAULT_TENANT

        def label(model: str) -> str:
            is_shown = is_operator or model in (AUTO, *MODELS)
            return model if is_shown else fleet.opaque_label(session, model)

        found = [*_task_metrics(session, label), *_worker_metrics(session, label)]
        found += [*_counter_metrics(session), *_webhook_metrics(session)]
    if disk := Disk.from_settings(farm.settings):
        found += _disk_metrics(disk)
    return Response(generate_latest(_StaticCollector(found)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _family(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    description: str,
    labels: Sequence[str],
    values: Values,
) -> Metric:
    family = kind(f"stenofarm_{name}", description, labels=labels)
    for key, value in sorted(values.items()):
        family.add_metric(key, value)
    return family


def _task_metrics(session: Session, label: Callable[[str], str]) -> Iterator[Metric]:
    tasks = {(kind, state): 0 for kind in get_args(TaskKind) for state in OPEN_STATES}
    groups = metrics.open_tasks(session)
    for group in groups:
        tasks[group.kind, group.state] += group.tasks
    backlog = metrics.backlog_seconds(groups, fleet.model_workers(session))
    by_kind = {(label(model), accelerator): n for (model, accelerator), n in backlog.items()}
    seconds: Values = {(".".join(["transcribe", *kind]), *kind): n for kind, n in by_kind.items()}
    yield _family(
        GaugeMetricFamily,
        "backlog_audio_seconds",
        "Audio that is not yet transcribed, by the kind of worker that it may go to.",
        ["queue", "model", "accelerator"],
        seconds,
    )
    by_labels: Values = {tuple(key): count for key, count in tasks.items()}
    yield _family(GaugeMetricFamily, "tasks", "Open tasks.", ["kind", "state"], by_labels)


def _worker_metrics(session: Session, label: Callable[[str], str]) -> Iterator[Metric]:
    kinds: defaultdict[tuple[str, ...], list[float | None]] = defaultdict(list)
    for worker in fleet.model_workers(session):
        if worker.state == "ready":
            speed = worker.speed and worker.speed * worker.slots
            kinds[label(worker.model), worker.accelerator].append(speed)
    labels = ["model", "accelerator"]
    counts = {kind: len(speeds) for kind, speeds in kinds.items()}
    yield _family(GaugeMetricFamily, "workers", "Model workers that are ready.", labels, counts)
    measured = {kind: fmean(filter(None, speeds)) for kind, speeds in kinds.items() if any(speeds)}
    description = "The mean speed of a worker's recent tasks, in times real time, times its slots."
    yield _family(GaugeMetricFamily, "worker_speed", description, labels, measured)
    stages = Counter((str(worker.stage),) for worker in fleet.stage_workers(session))
    description = "Workers that need no model."
    yield _family(GaugeMetricFamily, "stage_workers", description, ["stage"], dict(stages.items()))


def _counter_metrics(session: Session) -> Iterator[Metric]:
    ended = metrics.read_counter(session, "jobs_ended")
    retries = metrics.read_counter(session, "retries")
    yield _family(CounterMetricFamily, "jobs_ended", "Jobs that have ended.", ["status"], ended)
    description = "Tasks that were sent again."
    yield _family(CounterMetricFamily, "retries", description, ["kind", "cause"], retries)
    usage: Values = {(): to_seconds(quotas.total_samples(session))}
    yield _family(CounterMetricFamily, "audio_seconds", "All tenants' usage.", [], usage)


def _disk_metrics(disk: Disk) -> Iterator[Metric]:
    for name, description, value in (
        ("free_bytes", "Free space on the farm's data disk.", disk.free_bytes()),
        ("reserve_bytes", "The free space below which recordings are refused.", disk.reserve_bytes),
        ("low", "1 once the data disk is near its reserve.", disk.is_low()),
    ):
        yield GaugeMetricFamily(f"stenofarm_disk_{name}", description, float(value))


def _webhook_metrics(session: Session) -> Iterator[Metric]:
    attempts = metrics.read_counter(session, "webhook_attempts")
    description = "Attempts to post an event."
    yield _family(CounterMetricFamily, "webhook_attempts", description, ["outcome"], attempts)
    yield GaugeMetricFamily(
        "stenofarm_webhook_lag_seconds",
        "The age of the oldest event that is still being tried.",
        metrics.oldest_pending_event_seconds(session),
    )
    yield SummaryMetricFamily(
        "stenofarm_webhook_delay_seconds",
        "From a job's end to the delivery of its event.",
        int(metrics.read_counter(session, "webhook_delays").get((), 0)),
        metrics.read_counter(session, "webhook_delay_sum").get((), 0),
    )
