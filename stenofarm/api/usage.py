"""What a tenant has used, and may use."""

from fastapi import APIRouter

from stenofarm import schemas
from stenofarm.api.access import Caller, TheFarm
from stenofarm.models import usage
from stenofarm.timebase import to_seconds

router = APIRouter()


@router.get("/v1/usage")
def get_usage(farm: TheFarm, caller: Caller) -> schemas.Usage:
    with farm.database.transaction() as session:
        days = usage.days(session, caller.tenant)
    return schemas.Usage(
        tenant=caller.tenant,
        audio_seconds=to_seconds(sum(day.samples for day in days)),
        jobs=sum(day.jobs for day in days),
        days=[
            schemas.UsageDay(day=day.day, audio_seconds=to_seconds(day.samples), jobs=day.jobs)
            for day in days
        ],
        limits=caller.limits,
    )
