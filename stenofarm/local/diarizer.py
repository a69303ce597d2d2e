"""The local farm's diarize worker. Many farms never need one, so its first task starts it."""

import logging
import time
from collections.abc import Mapping

from stenofarm.farm import Farm
from stenofarm.local.data_dir import DataDir
from stenofarm.local.group import COORDINATOR_COMMANDS
from stenofarm.local.supervisor import ChildProcess
from stenofarm.models import fleet, task_queue
from stenofarm.models.stages import STAGES_BY_WORKER, TaskKind

logger = logging.getLogger(__name__)

STAGE: TaskKind = "diarize"
POLL_SECONDS = 0.5


class DiarizerOnDemand:
    def __init__(self, farm: Farm, home: DataDir, env: Mapping[str, str]) -> None:
        self._farm = farm
        env = {**env, **fleet.SUPERVISED_ENV}
        self._child = ChildProcess(STAGE, COORDINATOR_COMMANDS[STAGE], home.log(STAGE), env)
        self.children: list[ChildProcess] = []
        self._next_poll = 0.0

    def reconcile(self) -> None:
        """Start or restart the worker, if it has a task ready and no other worker is there."""
        if time.monotonic() < self._next_poll:
            return
        self._next_poll = time.monotonic() + POLL_SECONDS
        if self.children and self._child.running:
            self._child.keep_running()
            return
        with self._farm.database.transaction() as session:
            if self.children:
                fleet.deregister(session, fleet.worker_id(self._child.process.pid))
            is_waiting = bool(task_queue.partition_heads(session, STAGES_BY_WORKER[STAGE], 1))
            is_needed = is_waiting and not fleet.has_stage_worker(session, STAGE)
        if is_needed and self.children:
            self._child.keep_running()
        elif is_needed:
            logger.info("Starting the diarize worker")
            self.children.append(self._child.start())
