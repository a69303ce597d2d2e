"""Asking a machine about itself, where any question may go unanswered."""

import contextlib
import logging
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

logger = logging.getLogger(__name__)

# Where drivers put their tools, which the PATH of a service often leaves out.
_TOOL_FOLDERS = ("usr/lib/wsl/lib", "opt/mxdriver/bin", "usr/local/corex/bin", "usr/local/sbin")
# A tool stuck inside its driver outlives even SIGKILL, so the wait for its end has a limit too.
_KILL_WAIT_S = 1.0


@dataclass(frozen=True)
class Machine:
    environment: Mapping[str, str]
    root: Path
    timeout_s: float
    # The major version of CUDA that vLLM is built for.
    cuda: int

    def run(self, tool: str, *arguments: str) -> str:
        """What the tool prints, or nothing if it is missing, fails or hangs."""
        folders = [self.environment.get("PATH", os.defpath)]
        folders += [str(self.root / folder) for folder in _TOOL_FOLDERS]
        program = shutil.which(tool, path=os.pathsep.join(folders))
        if program is None:
            return ""
        try:
            return self._output([program, *arguments])
        except (OSError, subprocess.SubprocessError) as error:
            logger.warning("%s gave no answer, so less is known of the devices: %s", tool, error)
            return ""

    def has(self, pattern: str) -> bool:
        return any(self.root.glob(pattern))

    def may_open(self, path: str) -> bool:
        return os.access(self.root / path, os.R_OK | os.W_OK)

    def read(self, path: str) -> str:
        try:
            return (self.root / path).read_text(errors="replace").strip()
        except OSError:
            return ""

    def numbers(self, folder: str, prefix: str = "") -> list[int]:
        """Every N for which `folder` holds an entry named `prefix` and then N, in order."""
        try:
            names = [entry.name for entry in (self.root / folder).iterdir()]
        except OSError:
            return []
        numbered = re.compile(re.escape(prefix) + "([0-9]+)")
        return sorted(int(match[1]) for name in names if (match := numbered.fullmatch(name)))

    def _output(self, command: list[str]) -> str:
        process = subprocess.Popen(
            command,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # A group of its own, since some tools are scripts around the program that hangs.
            process_group=0,
        )
        try:
            output, _ = process.communicate(timeout=self.timeout_s)
        except BaseException:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGKILL)
                process.communicate(timeout=_KILL_WAIT_S)
            raise
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return output.decode(errors="replace")
