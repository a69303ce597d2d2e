"""A module for each command or group. A command's docstring is its `--help` text."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pause garbage collection while a long-running command imports its modules.

    Imports make many objects and little garbage, so collecting during them only delays the start.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
