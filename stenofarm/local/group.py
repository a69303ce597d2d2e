"""Several parts of a farm under one command, each in a process of its own."""

import signal
import time
from collections.abc import Sequence
from contextlib import suppress

from stenofarm.errors import FarmError
from stenofarm.local.supervisor import ChildProcess, stenofarm_command, stop_all
from stenofarm.models.stages import MODEL_FREE_WORKERS
from stenofarm.signals import StopRequested, stop_on_signal

SUPERVISE_SECONDS = 0.25
# The exit status of a command that has explained why it cannot run.
EXIT_REFUSED = 1
# The dispatcher, and the stages that need no speech model.
COORDINATOR_COMMANDS = {"dispatcher": stenofarm_command("dispatcher", "--no-stages")} | {
    str(stage): stenofarm_command("worker", "--stage", stage) for stage in MODEL_FREE_WORKERS
}


def run_group(members: Sequence[ChildProcess]) -> None:
    """Start the members, and restart any that die. SIGTERM lets running tasks finish."""
    children: list[ChildProcess] = []
    with suppress(StopRequested), stop_on_signal():
        try:
            children.extend(member.start() for member in members)
            first_runs = [child.process for child in children]
            while not all(run.poll() == EXIT_REFUSED for run in first_runs):
                for child in children:
                    child.keep_running()
                time.sleep(SUPERVISE_SECONDS)
            raise FarmError("start_failed", "No process could start, for the reasons above.")
        except StopRequested as request:
            if request.signal == signal.SIGTERM:
                for child in children:
                    child.process.terminate()
                for child in children:
                    child.process.wait()
            raise
        finally:
            stop_all(children)
