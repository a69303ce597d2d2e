"""The workers, and the work that they have. A tenant sees the models that it may name."""

from collections import Counter

from fastapi import APIRouter

from stenofarm.api.auth import MayName, Tenant, TheFarm
from stenofarm.models import fleet, metrics, task_queue
from stenofarm.models.views import worker_view
from stenofarm.schemas import responses

router = APIRouter(prefix="/v1")


@router.get("/workers")
def list_workers(farm: TheFarm, tenant: Tenant, may_name: MayName) -> responses.Fleet:
    with farm.database.transaction() as session:
        return responses.Fleet(
            default_model=fleet.default_model(session),
            workers=[
                worker_view(w, tenant) for w in fleet.model_workers(session) if may_name(w.model)
            ],
        )


@router.get("/load")
def get_load(farm: TheFarm, may_name: MayName) -> responses.Load:
    with farm.database.transaction() as session:
        workers = [worker for worker in fleet.model_workers(session) if may_name(worker.model)]
        backlog = metrics.backlog_seconds(metrics.open_tasks(session), workers)
        running = Counter(task.worker for task in task_queue.in_flight(session))
    return responses.Load(
        backlog=[
            responses.Backlog(model=model, accelerator=accelerator, audio_seconds=seconds)
            for (model, accelerator), seconds in sorted(backlog.items())
            if may_name(model)
        ],
        running={worker.id: running[worker.id] for worker in workers},
        throughput=round(sum((worker.speed or 0) * running[worker.id] for worker in workers), 3),
    )
