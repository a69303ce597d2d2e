"""The workers, and the work that they have."""

from collections import Counter

from fastapi import APIRouter

from stenofarm import schemas
from stenofarm.api.access import Tenant, TheFarm
from stenofarm.models import dispatch, fleet, gauges
from stenofarm.models.views import worker_view

router = APIRouter(prefix="/v1")


@router.get("/workers")
def list_workers(farm: TheFarm, _: Tenant) -> schemas.Fleet:
    with farm.database.transaction() as session:
        return schemas.Fleet(
            default_model=fleet.default_model(session),
            workers=[worker_view(worker) for worker in fleet.alive(session)],
        )


@router.get("/load")
def get_load(farm: TheFarm, _: Tenant) -> schemas.Load:
    with farm.database.transaction() as session:
        workers = fleet.alive(session)
        backlog = gauges.backlog_seconds(gauges.open_tasks(session), workers)
        running = Counter(task.worker for task in dispatch.under_way(session))
    return schemas.Load(
        backlog=[
            schemas.Backlog(model=model, accelerator=accelerator, audio_seconds=seconds)
            for (model, accelerator), seconds in sorted(backlog.items())
        ],
        running={worker.id: running[worker.id] for worker in workers},
        throughput=round(sum((worker.speed or 0) * running[worker.id] for worker in workers), 3),
    )
