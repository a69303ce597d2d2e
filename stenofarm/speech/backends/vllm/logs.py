"""vLLM's log, in each of its processes. `logs.json` installs the handler."""

import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stenofarm.logs import Formatter

# The logger's, not only the handler's: at DEBUG, vLLM checks every graph that it replays.
LEVEL = os.environ.get("VLLM_LOGGING_LEVEL", "WARNING").upper()
# When a step fails, this logs the step's requests, with their audio features.
_REQUEST_DUMPS = "vllm.logging_utils.dump_input"
_ERRORS_FILE = "_STENOFARM_VLLM_ERRORS"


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
    """Give a reader of the errors that processes started in the block have logged.

    vLLM tells the parent only that its engine failed to start, and not why.
    """
    with tempfile.NamedTemporaryFile(prefix="stenofarm-vllm-") as file:
        os.environ[_ERRORS_FILE] = file.name
        try:
            yield lambda: Path(file.name).read_text(errors="replace")
        finally:
            os.environ.pop(_ERRORS_FILE, None)
