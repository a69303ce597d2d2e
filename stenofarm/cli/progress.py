"""Progress on stderr: a live bar on a terminal, and an occasional line anywhere else."""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskProgressColumn, TextColumn

LINE_EVERY_SECONDS = 5
# Controls but for tab and line feed, and the characters that reorder or break a line.
_ACTED_ON = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def say(message: str) -> None:
    print(escaped(message), file=sys.stderr, flush=True)


def escaped(text: str) -> str:
    """Write what a terminal would act on as `\\uXXXX`. JSON still means the same."""
    return _ACTED_ON.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def printable(text: str) -> str:
    """A file name must not be able to send commands to the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


class Meter:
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
        """A new `stage` is always shown. News within one may wait."""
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
            say(line)
            self._line, self._next_line_at = line, time.monotonic() + LINE_EVERY_SECONDS


@contextmanager
def metering() -> Iterator[Meter]:
    meter = Meter()
    try:
        yield meter
    finally:
        meter.clear()
