"""Workers for the stages that need no model.

Each has a process to itself, so that a decoder crash or a slow receiver disturbs no other stage.
"""

from stenofarm.farm import Farm
from stenofarm.models.tables import TaskKind
from stenofarm.workers.broker import Queue
from stenofarm.workers.consumer import consume
from stenofarm.workers.leases import LeaseKeeper
from stenofarm.workers.runner import Stage

DEFAULT_SLOTS = {"prepare": 4, "reduce": 2, "deliver": 16}


def _stages(name: str) -> dict[TaskKind, Stage]:
    """Imports are local, so that only the prepare worker loads FFmpeg."""
    if name == "prepare":
        from stenofarm.workers.prepare import prepare

        return {"prepare": prepare}
    if name == "reduce":
        from stenofarm.workers.cleanup import cleanup
        from stenofarm.workers.reduce import reduce

        return {"reduce": reduce, "cleanup": cleanup}
    from stenofarm.workers.deliver import deliver

    return {"deliver": deliver}


def run_stage_worker(farm: Farm, name: str, slots: int | None) -> None:
    stages = _stages(name)
    consume(
        farm,
        [Queue(kind) for kind in stages],
        stages,
        slots or DEFAULT_SLOTS[name],
        LeaseKeeper(farm),
    )
