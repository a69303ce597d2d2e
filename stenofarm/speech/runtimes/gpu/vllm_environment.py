"""The variables and the log handler that vLLM takes up as it is imported.

They hold here and in the processes that it starts. `vllm_logs.json` names `Handler` and `LEVEL`.
"""

import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stenofarm.logs import Formatter

# An operator may set these otherwise.
_DEFAULTS = {
    # An engine never spans hosts, and nothing on its sockets is authenticated.
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    # Decoding is greedy, yet the warm-up would compile this sampler with whatever nvcc it finds.
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    "VLLM_LOGGING_LEVEL": "WARNING",
}
_REQUIRED = {
    # A worker has threads, connections and perhaps a device context. None survives a fork.
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
    "VLLM_CONFIGURE_LOGGING": "1",
    "VLLM_LOGGING_CONFIG_PATH": str(Path(__file__).with_name("vllm_logs.json")),
}
# The logger's, not only the handler's: at DEBUG, vLLM checks every graph that it replays.
LEVEL = os.environ.get("VLLM_LOGGING_LEVEL", "WARNING").upper()
# When a step fails, this logs the step's requests, with their audio features.
_REQUEST_DUMPS = "vllm.logging_utils.dump_input"
_ERRORS_FILE = "_STENOFARM_VLLM_ERRORS"


def set_variables() -> None:
    """Call this before vLLM is imported."""
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    os.environ.update(_REQUIRED)


class Handler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s %(message)s"))
        self._public = Formatter(structured=True)
        self.addFilter(lambda record: record.name != _REQUEST_DUMPS)
        self._errors_file = os.environ.get(_ERRORS_FILE)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = self.format(record)
            print(self._public.format(record), file=sys.stderr, flush=True)
        except Exception:
            self.handleError(record)
            return
        if self._errors_file and record.levelno >= logging.ERROR:
            # The file is there only during the start, and must not be made again.
            with suppress(OSError), Path(self._errors_file).open("r+") as file:
                file.seek(0, os.SEEK_END)
                print(line, file=file)


@contextmanager
def errors_of_children() -> Iterator[Callable[[], str]]:
    """Yield a reader of the errors that processes started in the block have logged.

    vLLM tells the parent only that its engine failed to start, and not why.
    """
    with tempfile.NamedTemporaryFile(prefix="stenofarm-vllm-") as file:
        os.environ[_ERRORS_FILE] = file.name
        try:
            yield lambda: Path(file.name).read_text(errors="replace")
        finally:
            os.environ.pop(_ERRORS_FILE, None)
