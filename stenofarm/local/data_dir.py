"""A local farm's data folder: its lock, secrets, ports and `env` file, and its free space."""

import fcntl
import logging
import math
import os
import secrets
import shlex
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, Field

from stenofarm.errors import FarmError
from stenofarm.local.address import LOOPBACK, Address, with_port
from stenofarm.models import tenants
from stenofarm.services.disk import Disk

logger = logging.getLogger(__name__)

MEGABYTE = 10**6
_MAX_BALLAST_BYTES = 64 * 2**20
# What PostgreSQL needs to recover and Garage to open its database.
_START_BYTES = 4 * 2**20
_RECLAIM_SECONDS = 5


def _secret(size: int = 32) -> str:
    return secrets.token_hex(size)


class Identity(BaseModel):
    """Secrets and ports, kept so that clients and workers survive the farm's restart."""

    api_key: str = Field(default_factory=tenants.new_key)
    webhook_secret: str = Field(default_factory=tenants.new_webhook_secret)
    database_password: str = Field(default_factory=_secret)
    broker_password: str = Field(default_factory=_secret)
    s3_access_key: str = Field(default_factory=lambda: f"GK{_secret(12)}")
    s3_secret_key: str = Field(default_factory=_secret)
    s3_rpc_secret: str = Field(default_factory=_secret)
    ports: dict[str, int] = {}
    # Each `host:port` that a service has had. A shell may still hold any of them.
    endpoints: dict[str, list[str]] = {}


class DataDir:
    """The files of a data folder, and the address on which its farm listens."""

    def __init__(self, path: Path, address: Address = LOOPBACK) -> None:
        self.path = path
        self.address = address
        self.env_file = path / "env"
        self._identity_file = path / "identity.json"
        self.identity = Identity()
        if self._identity_file.exists():
            self.identity = Identity.model_validate_json(self._identity_file.read_bytes())
        else:
            self._save()

    def folder(self, name: str) -> Path:
        (self.path / name).mkdir(mode=0o700, exist_ok=True)
        return self.path / name

    def log(self, name: str) -> Path:
        return self.folder("logs") / f"{name}.log"

    def port(self, name: str, address: Address | None = None) -> int:
        """Allocate a port for `name`: its previous one, unless another program has taken it."""
        address = address or self.address
        try:
            probe = address.listen(self.identity.ports.get(name, 0))
        except OSError:
            probe = address.listen(0)
        with probe:
            self.identity.ports[name] = port = int(probe.getsockname()[1])
        known = self.identity.endpoints.setdefault(name, [])
        if (endpoint := with_port(address.host, port)) not in known:
            known.append(endpoint)
        self._save()
        return port

    def endpoint(self, name: str) -> str:
        return with_port(self.address.host, self.identity.ports[name])

    def write_env(self, variables: Mapping[str, str]) -> None:
        lines = (f"{name}={shlex.quote(value)}\n" for name, value in variables.items())
        write_private(self.env_file, "".join(lines))

    def _save(self) -> None:
        write_private(self._identity_file, self.identity.model_dump_json(indent=2))


@contextmanager
def lock_data_dir(path: Path, address: Address = LOOPBACK) -> Iterator[DataDir]:
    """Lock a data folder against a second farm. Its `env` file exists only while one is ready."""
    path = path.absolute()
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (path / "lock").open("w")
    except OSError as error:
        message = f"Cannot keep data in {path}: {error.strerror}. Name another folder with --data."
        raise FarmError("bad_data_folder", message) from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = f"A farm is already running in {path}. Stop it, or give another --data."
            raise FarmError("already_running", message) from None
        data_dir = DataDir(path, address)
        data_dir.env_file.unlink(missing_ok=True)
        try:
            yield data_dir
        finally:
            data_dir.env_file.unlink(missing_ok=True)


def write_private(path: Path, text: str) -> None:
    """Write a file atomically, readable only by its owner."""
    temporary = path.with_suffix(".draft")
    with open(temporary, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(path)


class DiskMonitor:
    """Warns as the data disk fills, and frees space when it is needed.

    The farm respects the disk's reserve, but other programs do not. So it also keeps a ballast
    file, which it deletes when the disk is completely full.
    """

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._ballast = disk.path / "ballast"
        self._ballast_bytes = min(disk.reserve_bytes // 4, _MAX_BALLAST_BYTES)
        self._state = "ok"
        self._reclaimed_at = -math.inf

    def prepare_start(self) -> None:
        self._adjust_ballast()
        if self._disk.free_bytes() < _START_BYTES:
            raise FarmError(
                "disk_full",
                f"The disk that holds {self._disk.path} is full. Free {2 * _START_BYTES // 2**20} "
                "MB on it, start the farm, and then delete jobs.",
            )

    def check(self, reclaim: Callable[[int], None] | None) -> None:
        """Adjust the ballast, reclaim space and warn. Call this periodically.

        `reclaim` frees the store's deleted blocks if they exceed the given number of bytes.
        """
        self._adjust_ballast()
        free, disk = self._disk.free_bytes(), self._disk
        if reclaim and time.monotonic() - self._reclaimed_at > _RECLAIM_SECONDS:
            reclaim(max(free - disk.reserve_bytes, 0) // 4)
            self._reclaimed_at = time.monotonic()
        state = "full" if free < disk.reserve_bytes else "low" if disk.is_low() else "ok"
        # With the store elsewhere, recordings take no room here, and none is refused.
        if reclaim and state not in (self._state, "ok"):
            logger.warning(
                "The disk that holds %s has %d MB free. New recordings %s refused below %d MB. "
                "Delete jobs, set STENOFARM_RETENTION_DAYS or enlarge the disk",
                disk.path,
                free // MEGABYTE,
                "are" if state == "full" else "will be",
                disk.reserve_bytes // MEGABYTE,
            )
        self._state = state

    def _adjust_ballast(self) -> None:
        free = self._disk.free_bytes()
        if free < max(self._ballast_bytes, _START_BYTES):
            self._ballast.unlink(missing_ok=True)
        elif free > self._disk.reserve_bytes + self._ballast_bytes and not self._ballast.exists():
            # Some file systems compress zeros away.
            with suppress(OSError):
                self._ballast.write_bytes(os.urandom(2**20) * (self._ballast_bytes // 2**20))
