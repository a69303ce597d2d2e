"""What the processes of a running farm use. It reads /proc, and so needs Linux."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

SERVICES = {"garage": "Garage", "valkey": "Valkey", "postgres": "Postgres, largest"}


class Usage:
    def __init__(self, supervisor: int) -> None:
        self._supervisor = psutil.Process(supervisor)
        # By the part of the farm: that of its largest process.
        self.peak_megabytes: dict[str, float] = {}
        self._pids: defaultdict[str, set[int]] = defaultdict(set)

    def sample(self) -> None:
        """The kernel keeps each peak, so only a process that ends between samples is missed."""
        self._note("supervisor", self._supervisor)
        for child in self._supervisor.children():
            with suppress(psutil.Error):
                if command := child.cmdline():
                    part = _part(command)
                    self._pids[part].add(child.pid)
                    for process in [child, *child.children(recursive=True)]:
                        self._note(part, process)

    def restarted(self) -> list[str]:
        return [part for part, pids in self._pids.items() if len(pids) > 1]

    def cpu_seconds(self) -> float:
        """Since the farm started. A process that has ended counts as its parent's."""
        seconds = 0.0
        for process in [self._supervisor, *self._supervisor.children(recursive=True)]:
            with suppress(psutil.Error):
                used = process.cpu_times()
                seconds += used.user + used.system + used.children_user + used.children_system
        return seconds

    def _note(self, part: str, process: psutil.Process) -> None:
        # A process that is ending has no status, or no memory in it.
        with suppress(OSError, IndexError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
            self.peak_megabytes[part] = max(self.peak_megabytes.get(part, 0), peak)


def _part(command: list[str]) -> str:
    if "stenofarm" not in command:
        program = Path(command[0].partition(" ")[0]).name
        return SERVICES.get(program.partition("-")[0], program)
    if "--stage" in command:
        return f"{command[command.index('--stage') + 1]} worker"
    verb = command[command.index("stenofarm") + 1]
    return {"api": "API", "worker": "model worker"}.get(verb, verb)
