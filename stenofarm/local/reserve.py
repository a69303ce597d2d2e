"""Watches the local farm's disk: warns as it fills, and wins room back when it is needed."""

import logging
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress

from stenofarm.errors import FarmError
from stenofarm.services.disk import Disk

logger = logging.getLogger(__name__)

MEGABYTE = 10**6
_MOST_BALLAST_BYTES = 64 * 2**20
# What PostgreSQL needs to recover and Garage to open its database.
_START_BYTES = 4 * 2**20
_RECLAIM_SECONDS = 5


class Reserve:
    """The farm spares the reserve, but other programs do not.

    So it also holds a ballast file, which it removes when the disk is full to the last block.
    """

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._ballast = disk.path / "ballast"
        self._ballast_bytes = min(disk.reserve_bytes // 4, _MOST_BALLAST_BYTES)
        self._state = "roomy"
        self._reclaimed_at = -math.inf

    def prepare_start(self) -> None:
        self._trim_ballast()
        if self._disk.free_bytes() < _START_BYTES:
            raise FarmError(
                "disk_full",
                f"The disk that holds {self._disk.path} is full. Free {2 * _START_BYTES // 2**20} "
                "MB on it, start the farm, and then delete jobs.",
            )

    def tend(self, reclaim: Callable[[int], None] | None) -> None:
        """`reclaim` frees what was deleted from the store, if that is over so many bytes."""
        self._trim_ballast()
        free, disk = self._disk.free_bytes(), self._disk
        if reclaim and time.monotonic() - self._reclaimed_at > _RECLAIM_SECONDS:
            reclaim(max(free - disk.reserve_bytes, 0) // 4)
            self._reclaimed_at = time.monotonic()
        state = "full" if free < disk.reserve_bytes else "low" if disk.is_low() else "roomy"
        # With the store elsewhere, recordings take no room here, and none is refused.
        if reclaim and state not in (self._state, "roomy"):
            logger.warning(
                "The disk that holds %s has %d MB free. New recordings %s refused below %d MB. "
                "Delete jobs, set STENOFARM_RETENTION_DAYS or enlarge the disk",
                disk.path,
                free // MEGABYTE,
                "are" if state == "full" else "will be",
                disk.reserve_bytes // MEGABYTE,
            )
        self._state = state

    def _trim_ballast(self) -> None:
        free = self._disk.free_bytes()
        if free < max(self._ballast_bytes, _START_BYTES):
            self._ballast.unlink(missing_ok=True)
        elif free > self._disk.reserve_bytes + self._ballast_bytes and not self._ballast.exists():
            # Some file systems compress zeros away.
            with suppress(OSError):
                self._ballast.write_bytes(os.urandom(2**20) * (self._ballast_bytes // 2**20))
