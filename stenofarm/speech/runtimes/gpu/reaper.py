"""Ends a process and its descendants when told to, or when this process ends in any way.

vLLM's engine does not notice its parent's death, and would hold the device for ever. So a small
process of our own waits for the end of a pipe, which even SIGKILL closes. That process runs this
file as a script, so it imports nothing of the package.
"""

import select
import subprocess
import sys
import time
from contextlib import suppress

import psutil

# Descendants are noted as they come, since those of a dead process can no longer be found.
_SCAN_SECONDS = 2
# A process that is stuck in a driver may never go.
_EXIT_WAIT_SECONDS = 2
_POLL_SECONDS = 0.01


class Reaper:
    def __init__(self, pid: int) -> None:
        self._process = subprocess.Popen(
            # -P keeps this folder's modules from hiding any of the same name.
            [sys.executable, "-P", __file__, str(pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            # Out of reach of a signal to the worker's whole group.
            start_new_session=True,
        )

    def reap(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(2 * _EXIT_WAIT_SECONDS)


def _kill_tree_at_eof(root: psutil.Process) -> None:
    """psutil never signals another process that has come to have the same id."""
    tree, ended = {root}, False
    while True:
        with suppress(psutil.Error):
            tree |= set(root.children(recursive=True))
        if ended:
            break
        tree = set(filter(_is_alive, tree))
        ended = bool(select.select([sys.stdin], [], [], _SCAN_SECONDS)[0])
    for process in tree:
        with suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + _EXIT_WAIT_SECONDS
    while any(map(_is_alive, tree)) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


if __name__ == "__main__":
    with suppress(psutil.NoSuchProcess):
        _kill_tree_at_eof(psutil.Process(int(sys.argv[1])))
