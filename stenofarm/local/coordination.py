"""The dispatcher and the stages that need no model, each in a process of its own."""

import signal
import time

from stenofarm.local.children import Child, stenofarm_command, stop_all
from stenofarm.local.stopping import StopRequested, stop_on_signal

TEND_SECONDS = 0.25
COMMANDS = {
    "dispatcher": stenofarm_command("dispatcher", "--no-stages"),
    **{
        stage: stenofarm_command("worker", "--stage", stage)
        for stage in ("prepare", "reduce", "deliver")
    },
}


def run_coordination() -> None:
    """SIGTERM lets running tasks finish, as it does for a worker."""
    children: list[Child] = []
    with stop_on_signal():
        try:
            children.extend(Child(name, command).start() for name, command in COMMANDS.items())
            while True:
                for child in children:
                    child.keep_running()
                time.sleep(TEND_SECONDS)
        except StopRequested as request:
            if request.signal == signal.SIGTERM:
                for child in children:
                    child.process.terminate()
                for child in children:
                    child.process.wait()
        finally:
            stop_all(children)
