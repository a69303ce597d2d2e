"""The disk that holds the database and the store, and the reserve that is kept free on it.

On a disk that is quite full, neither service can even record a deletion.
"""

import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stenofarm.errors import DiskFullError
from stenofarm.settings import Settings

_MEBIBYTE = 2**20
_RESERVE_SHARE, _MIN_RESERVE, _MAX_RESERVE = 0.05, 32 * _MEBIBYTE, 512 * _MEBIBYTE
_WARNING_SHARE = 0.05
# The file's mtime is that of the store's last restart to free space, and the longest that one
# takes.
_RESTART_FILE, _RESTART_SECONDS = "store-restarted", 20


@dataclass(frozen=True)
class Disk:
    path: Path
    reserve_bytes: int
    warning_bytes: int

    @classmethod
    def from_settings(cls, settings: Settings) -> "Disk | None":
        """Return the farm's data disk, or None if this process cannot see one."""
        return cls.at(settings.data_disk, settings) if settings.data_disk else None

    @classmethod
    def at(cls, path: Path, settings: Settings) -> "Disk":
        total = shutil.disk_usage(path).total
        usual = min(max(int(total * _RESERVE_SHARE), _MIN_RESERVE), _MAX_RESERVE)
        reserve = settings.disk_reserve_bytes or usual
        return cls(path, reserve, max(2 * reserve, int(total * _WARNING_SHARE)))

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.path).free

    def is_low(self) -> bool:
        return self.free_bytes() < self.warning_bytes


def require_free_space(settings: Settings, size: int, reserve_share: float = 1) -> None:
    """Raise if storing `size` more bytes would leave less than that share of the reserve."""
    disk = Disk.from_settings(settings)
    if disk and disk.free_bytes() - size < disk.reserve_bytes * reserve_share:
        raise DiskFullError(
            "disk_full",
            "The farm's data disk has no room for this recording. Delete jobs that are no longer "
            "needed, or have the operator enlarge the disk.",
        )


def announce_store_restart(path: Path) -> None:
    """Make the processes that watch this folder wait for the store, and not report an outage."""
    with suppress(OSError):
        (path / _RESTART_FILE).touch()


def is_store_restarting(path: Path) -> bool:
    with suppress(OSError):
        return 0 <= time.time() - (path / _RESTART_FILE).stat().st_mtime < _RESTART_SECONDS
    return False
