"""Process supervision: children restart with backoff, and never outlive their parent."""

import ctypes
import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stenofarm.errors import FarmError

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.05
START_SECONDS = 120
STOP_SECONDS = 10
MAX_RESTART_DELAY_SECONDS = 30
# A child that lived this long is not in a crash loop.
STABLE_SECONDS = 20
LOG_TAIL_LINES = 12
MAX_LOG_BYTES = 20 * 2**20

_PR_SET_PDEATHSIG = 1


def stenofarm_command(*arguments: str) -> list[str]:
    # -P: a folder called stenofarm in the working directory is not the package.
    return [sys.executable, "-P", "-m", "stenofarm", *arguments]


def parent_death_hook(death_signal: int) -> Callable[[], None]:
    """Return a `preexec_fn` that has the child signalled when its parent dies.

    Linux's PR_SET_PDEATHSIG watches the thread that spawns, so spawn from the main one.
    """
    libc, parent = ctypes.CDLL(None), os.getpid()
    prctl = libc.prctl if sys.platform == "linux" else lambda *_: 0

    def preexec() -> None:
        # A script's background job ignores SIGINT, and would pass that on.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        prctl(_PR_SET_PDEATHSIG, int(death_signal))
        if os.getppid() != parent:
            os._exit(1)

    return preexec


@dataclass(eq=False)
class ChildProcess:
    """A supervised process, with its log file and its restart backoff."""

    name: str
    command: Sequence[str | Path]
    # If None, the child inherits our stderr.
    log: Path | None = None
    env: Mapping[str, str] | None = None
    stop_signal: int = signal.SIGINT
    popen_options: Mapping[str, Any] = field(default_factory=dict)

    process: subprocess.Popen[bytes] = field(init=False)
    _started_at: float = 0.0
    _restart_at: float | None = None
    _restart_delay: float = 0.0

    def start(self) -> "ChildProcess":
        output = None
        if self.log:
            output = os.open(self.log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            self.process = subprocess.Popen(
                self.command,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                # Ctrl-C reaches only the parent, which stops its children in order.
                start_new_session=True,
                preexec_fn=parent_death_hook(self.stop_signal),
                **self.popen_options,
            )
        finally:
            if output is not None:
                os.close(output)
        self._started_at, self._restart_at = time.monotonic(), None
        return self

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def keep_running(self) -> None:
        """Restart the process if it died, with exponential backoff. Call this periodically."""
        now = time.monotonic()
        if self.running:
            self._rotate_log()
        elif self._restart_at is None:
            if now - self._started_at > STABLE_SECONDS:
                self._restart_delay = 0.0
            self._restart_at = now + self._restart_delay
            self._restart_delay = min(2 * self._restart_delay + 0.5, MAX_RESTART_DELAY_SECONDS)
            logger.warning("%s ended (%d) and will restart", self.name, self.process.returncode)
        elif now >= self._restart_at:
            self.start()

    def wait_until(self, ready: Callable[[], bool]) -> None:
        """Poll `ready`. Raise if the process exits or takes too long to start."""
        while not ready():
            if not self.running or time.monotonic() - self._started_at > START_SECONDS:
                raise self.failure()
            time.sleep(POLL_SECONDS)

    def failure(self) -> FarmError:
        """Return the error for a failed start, with the tail of the log."""
        message = f"{self.name} did not start."
        if self.log:
            tail = self.log.read_text(errors="replace").splitlines()[-LOG_TAIL_LINES:]
            message += f" The end of {self.log}:\n" + "\n".join(tail)
        return FarmError("start_failed", message)

    def _rotate_log(self) -> None:
        """Copy and truncate a large log, since the child holds it open for appending."""
        if self.log and self.log.exists() and self.log.stat().st_size > MAX_LOG_BYTES:
            # On a full disk, the room is worth more than the copy.
            with suppress(OSError):
                self.log.with_suffix(".old").write_bytes(self.log.read_bytes())
            os.truncate(self.log, 0)


def stop_all(children: Sequence[ChildProcess]) -> None:
    """Signal the children, and kill the process group of any that outlasts the grace period."""
    for child in children:
        child.process.send_signal(child.stop_signal)
        child.process.send_signal(signal.SIGCONT)
    deadline = time.monotonic() + STOP_SECONDS
    for child in children:
        try:
            child.process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            os.killpg(child.process.pid, signal.SIGKILL)
            child.process.wait()
