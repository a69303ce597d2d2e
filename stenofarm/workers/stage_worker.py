"""Workers for the stages that need no model.

Each has a process to itself, so that a decoder crash or a slow receiver disturbs no other stage.
"""

from stenofarm.farm import Farm
from stenofarm.workers.broker import Queue
from stenofarm.workers.consumer import consume
from stenofarm.workers.leases import LeaseKeeper
from stenofarm.workers.runner import Stage

DEFAULT_SLOTS = {"prepare": 4, "reduce": 2, "deliver": 16}


def _stages(name: str) -> dict[Queue, Stage]:
    """Imports are local, so that only the prepare worker loads FFmpeg."""
    if name == "prepare":
        from stenofarm.workers.prepare import prepare

        return {Queue("prepare"): prepare}
    if name == "reduce":
        from stenofarm.workers.cleanup import cleanup
        from stenofarm.workers.reduce import reduce

        return {Queue("reduce"): reduce, Queue("cleanup"): cleanup}
    from stenofarm.workers.deliver import deliver

    return {Queue("deliver"): deliver}


def run_stage_worker(farm: Farm, name: str, slots: int | None) -> None:
    consume(farm, _stages(name), slots or DEFAULT_SLOTS[name], LeaseKeeper(farm))
