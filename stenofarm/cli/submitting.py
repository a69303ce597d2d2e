"""Submits a recording with its progress shown, waiting if the farm's queue is full."""

import time
from collections.abc import Callable

from stenofarm.cli.job_options import GivenOptions
from stenofarm.cli.progress import Meter
from stenofarm.cli.sources import Source
from stenofarm.client import Client, Job, StenofarmError

# For a farm that does not say how long to wait.
QUEUE_FULL_SECONDS = 5
_WHY_FULL = {
    "queue_full": "your queue on the farm is full",
    "too_many_uploads": "you have too many uploads under way",
}


def submit(
    client: Client, meter: Meter, source: Source, options: GivenOptions, key: str | None = None
) -> Job:
    def show(sent: int, size: int) -> None:
        meter.show(f"Uploading {source.name}", share=sent / max(size, 1))

    return client.submit(
        source.location, **options, filename=str(source.name), idempotency_key=key, on_upload=show
    )


def once_there_is_room(
    ask: Callable[[], Job], meter: Meter, make_room: Callable[[], bool] = lambda: False
) -> Job:
    """`make_room` waits for a job of our own to end, and gives False if we have none."""
    while True:
        try:
            return ask()
        except StenofarmError as error:
            if error.code not in _WHY_FULL:
                raise
            code, pause = error.code, error.retry_after or QUEUE_FULL_SECONDS
        meter.show(f"Waiting for room: {_WHY_FULL[code]}")
        if code != "queue_full" or not make_room():
            time.sleep(pause)
