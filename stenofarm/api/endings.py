"""Wakes the requests that are waiting for a job to end."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from stenofarm.models.database import Database

logger = logging.getLogger(__name__)

RECONNECT_SECONDS = 1


class Endings:
    def __init__(self, database: Database) -> None:
        self._database = database
        # Set when the server stops, which a long poll must not hold up.
        self.is_closing = False
        self._waiting: defaultdict[str, set[asyncio.Event]] = defaultdict(set)

    async def listen(self) -> None:
        while True:
            try:
                async for job_id in self._database.ended_jobs():
                    for event in self._waiting.get(job_id, ()):
                        event.set()
            except Exception as error:
                logger.warning("Not hearing from the database (%s)", type(error).__name__)
            await asyncio.sleep(RECONNECT_SECONDS)

    @contextmanager
    def watch(self, job_id: str) -> Iterator[asyncio.Event]:
        event = asyncio.Event()
        self._waiting[job_id].add(event)
        try:
            yield event
        finally:
            self._waiting[job_id].remove(event)
            if not self._waiting[job_id]:
                del self._waiting[job_id]
