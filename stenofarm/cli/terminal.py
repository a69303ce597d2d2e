"""Messages and progress on stderr, and the escaping that makes untrusted text safe to print."""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskProgressColumn, TextColumn

LINE_INTERVAL_SECONDS = 5
# Control characters except tab and line feed, bidirectional controls and line separators.
_CONTROL_CHARACTERS = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]"
)


_ROUTE_COMMANDS = {
    r"GET /v1/jobs/(\w+)/webhooks": r"`stenofarm jobs webhooks \1`",
    r"GET /v1/jobs/(\w+)\?wait=\d+": r"`stenofarm jobs transcript \1`",
    r"send DELETE /v1/jobs/(\w+)": r"run `stenofarm jobs delete \1`",
    r"GET /v1/jobs(?= )": "`stenofarm jobs list`",
    r"GET /v1/batches/(\w+)/webhooks": r"`stenofarm batches webhooks \1`",
    r"DELETE /v1/batches/(\w+)": r"`stenofarm batches delete \1`",
    r"GET /v1/batches(?= )": "`stenofarm batches list`",
    r"GET /v1/voices(?= )": "`stenofarm voices list`",
    r"GET /v1/workers": "the dashboard's Fleet page",
    r"GET /openapi\.json lists the routes": "Check that STENOFARM_URL is the farm's address",
    r' Send JSON such as \{"base".*': "",
    r"with base=(\d+)": r"with --base \1",
    r"with an edit's `speaker`": "with --assign",
    r"Add partial=true": "Add --partial",
}


def print_stderr(message: str) -> None:
    print(escape_controls(message), file=sys.stderr, flush=True)


def escape_controls(text: str) -> str:
    """Replace control characters with `\\uXXXX`. JSON keeps its meaning."""
    return _CONTROL_CHARACTERS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def escape_line(text: str) -> str:
    """As `escape_controls`, for text that must stay on one line."""
    return escape_controls(text).replace("\n", " ")


def printable(text: str) -> str:
    """Replace unprintable characters with `?`, so a file name cannot inject escape sequences."""
    return "".join(character if character.isprintable() else "?" for character in text)


def routes_to_commands(message: str) -> str:
    """Rewrite the HTTP routes in an API error message as the equivalent commands."""
    for route, command in _ROUTE_COMMANDS.items():
        message = re.sub(route, command, message)
    return message


class ProgressBar:
    """A live progress bar on a terminal, and an occasional line anywhere else."""

    def __init__(self) -> None:
        self._bar = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._stage: str | None = None
        self._line = ""
        self._next_line_at = 0.0

    def show(self, stage: str, detail: str = "", share: float | None = None) -> None:
        """Report progress. A new `stage` is shown at once; lines within one are throttled."""
        text = printable(f"{stage}: {detail}" if detail else stage)
        if self._bar.console.is_terminal:
            self._draw(stage, text, share)
        else:
            self._print(stage, text if share is None else f"{text} {share:.0%}")
        self._stage = stage

    def clear(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()
        self._stage = None

    def _draw(self, stage: str, text: str, share: float | None) -> None:
        if stage != self._stage:
            for task in self._bar.task_ids:
                self._bar.remove_task(task)
            self._bar.add_task(text, total=None)
            self._bar.start()
        total = None if share is None else 1
        self._bar.update(self._bar.task_ids[0], description=text, total=total, completed=share)

    def _print(self, stage: str, line: str) -> None:
        if stage != self._stage or (line != self._line and time.monotonic() >= self._next_line_at):
            print_stderr(line)
            self._line, self._next_line_at = line, time.monotonic() + LINE_INTERVAL_SECONDS


@contextmanager
def progress_bar() -> Iterator[ProgressBar]:
    progress = ProgressBar()
    try:
        yield progress
    finally:
        progress.clear()
