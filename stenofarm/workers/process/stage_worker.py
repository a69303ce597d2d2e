"""Workers for the stages that need no speech model.

Each has a process to itself, so that a decoder crash or a slow receiver disturbs no other stage.
"""

from stenofarm.farm import Farm
from stenofarm.hardware.cores import usable_cores
from stenofarm.models import fleet
from stenofarm.models.database import Session
from stenofarm.models.tables import TaskKind
from stenofarm.workers.broker import Queue
from stenofarm.workers.process.consumer import consume
from stenofarm.workers.process.leases import LeaseKeeper, Owner
from stenofarm.workers.process.runner import Stage

# One tenant, or one webhook receiver, gets up to half of them.
DEFAULT_SLOTS = {"prepare": 8, "reduce": 4, "deliver": 64}
# A diarize task keeps one core busy, so two slots a core let one tenant use the machine.
DEFAULT_SLOTS["diarize"] = min(2 * usable_cores(), 16)


class _StageOwner(Owner):
    def __init__(self, farm: Farm, stage: TaskKind, slots: int) -> None:
        super().__init__(farm)
        self._stage, self._slots = stage, slots

    def write_row(self, session: Session) -> None:
        seconds = self._farm.settings.lease_seconds
        fleet.report_stage(session, fleet.worker_id(), seconds, self._stage, self._slots)


def _stages(name: str) -> dict[TaskKind, Stage]:
    """Imports are local, so that only the prepare worker loads FFmpeg."""
    if name == "prepare":
        from stenofarm.workers.stages.prepare import prepare

        return {"prepare": prepare}
    if name == "diarize":
        from stenofarm.workers.stages.diarize import Diarizer

        return {"diarize": Diarizer().diarize}
    if name == "reduce":
        from stenofarm.workers.stages.cleanup import cleanup
        from stenofarm.workers.stages.reduce import reduce

        return {"reduce": reduce, "cleanup": cleanup}
    from stenofarm.workers.stages.deliver import deliver

    return {"deliver": deliver}


def run_stage_worker(farm: Farm, name: TaskKind, slots: int | None) -> None:
    serve_stages(farm, name, _stages(name), slots or DEFAULT_SLOTS[name])


def serve_stages(farm: Farm, name: TaskKind, stages: dict[TaskKind, Stage], slots: int) -> None:
    owner = _StageOwner(farm, name, slots)
    keeper = LeaseKeeper(farm, owner)
    consume(farm, Queue(name), stages, slots, keeper, lambda: owner.report(is_news=True))
    owner.leave()
