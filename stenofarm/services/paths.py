"""Where programs and data go when the user names no folder."""

import os
from pathlib import Path

from stenofarm.settings import Settings


def is_root() -> bool:
    return os.geteuid() == 0


def cache_dir(settings: Settings) -> Path:
    if settings.cache_dir:
        return settings.cache_dir.expanduser().absolute()
    # PostgreSQL refuses to run as root, and no other user can reach root's home.
    return Path("/var/cache/stenofarm") if is_root() else _xdg("XDG_CACHE_HOME", ".cache")


def default_data_dir() -> Path:
    return Path("/var/lib/stenofarm") if is_root() else _xdg("XDG_DATA_HOME", ".local/share")


def _xdg(variable: str, in_home: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / in_home) / "stenofarm"
