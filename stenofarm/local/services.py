"""A local farm's services: PostgreSQL, Valkey and Garage, installed from conda-forge.

Each class has `start`, `wait_ready` and `settings`, and is used only if the farm's settings name no
external service of its kind.
"""

import os
import signal
import sqlite3
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from stenofarm.errors import FarmError
from stenofarm.local import programs
from stenofarm.local.address import LOOPBACK, with_port
from stenofarm.local.children import Child, stop_all
from stenofarm.local.home import Home, write_private
from stenofarm.local.postgres import Postgres
from stenofarm.local.valkey import Valkey
from stenofarm.services import paths
from stenofarm.services.disk import announce_store_restart
from stenofarm.settings import Settings

GARAGE_REGION = "us-east-1"
_GARAGE_CONFIG = """\
metadata_dir = "meta"
data_dir = "data"
db_engine = "sqlite"
metadata_fsync = true
data_fsync = true
# Garage checks a compressed block by a far cheaper checksum, so even this halves a read's cost.
compression_level = -99
replication_factor = 1
rpc_bind_addr = "{rpc}"
rpc_public_addr = "{rpc}"
rpc_secret = "{rpc_secret}"

[s3_api]
s3_region = "{region}"
api_bind_addr = "{api}"
"""
# Blocks that wait to be deleted. Their reference count is zero, and is followed by a time.
_UNREFERENCED_BLOCKS_SQL = """
SELECT lower(hex(k)) FROM tree_block_local_rc
WHERE k IN (SELECT substr(k, 9) FROM tree_block_local_resync_queue)
    AND length(v) = 16 AND substr(v, 1, 8) = zeroblob(8)
"""
_GARAGE_ENV = {
    "PATH": os.defpath,
    "GARAGE_CONFIG_FILE": "garage.toml",
    "RUST_LOG": "warn",
    # Otherwise glibc returns each block's buffer to the kernel, and faults it in again.
    "MALLOC_MMAP_THRESHOLD_": str(4 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(8 * 2**20),
    # Otherwise each thread keeps buffers of its own.
    "MALLOC_ARENA_MAX": "1",
}


@dataclass(frozen=True)
class Services:
    children: list[Child]
    # How to reach them, by the names of `Settings`.
    settings: dict[str, str]
    # None if the settings name an external store.
    store: "Garage | None"


@contextmanager
def run_services(data_dir: Home, settings: Settings) -> Iterator[Services]:
    """Run the services that the settings do not name, for the length of the block."""
    garage = Garage(data_dir)
    services = (garage, Valkey(data_dir), Postgres(data_dir))
    needed = [service for service in services if _is_managed(service, data_dir, settings)]
    children: list[Child] = []
    try:
        if needed:
            folder = programs.install(paths.cache_dir(settings))
            for service in needed:
                children.append(service.start(folder))
            for service, child in zip(needed, children, strict=True):
                service.wait_ready(folder, child)
        found = (service.settings(data_dir.endpoint(service.name)) for service in needed)
        connection_settings = {name: value for each in found for name, value in each.items()}
        yield Services(children, connection_settings, garage if garage in needed else None)
    finally:
        stop_all(children)


def _is_managed(service: "Garage | Valkey | Postgres", data_dir: Home, settings: Settings) -> bool:
    """Return whether the service is ours to start: its setting is unset, or points at it.

    A shell that loaded an earlier `env` of this folder still means this folder's services.
    """
    endpoints = data_dir.identity.endpoints.get(service.name, [])
    managed = [service.settings(endpoint)[service.setting] for endpoint in endpoints]
    return getattr(settings, service.setting) in (None, *managed)


class Garage:
    """The S3-compatible object store."""

    name = "garage"
    setting = "s3_url"

    def __init__(self, data_dir: Home) -> None:
        self._data_dir = data_dir

    def settings(self, endpoint: str) -> dict[str, str]:
        identity = self._data_dir.identity
        return {
            self.setting: f"http://{endpoint}",
            "s3_region": GARAGE_REGION,
            "s3_access_key": identity.s3_access_key,
            "s3_secret_key": identity.s3_secret_key,
        }

    def start(self, bin_dir: Path) -> Child:
        data_dir, folder = self._data_dir, self._data_dir.folder("garage")
        config = _GARAGE_CONFIG.format(
            api=with_port(data_dir.address.bind, data_dir.port(self.name)),
            rpc=with_port(LOOPBACK.bind, data_dir.port("garage_rpc", LOOPBACK)),
            rpc_secret=data_dir.identity.s3_rpc_secret,
            region=GARAGE_REGION,
        )
        write_private(folder / "garage.toml", config)
        self._child = Child(
            "Garage",
            [bin_dir / "garage", "server"],
            data_dir.log("garage"),
            _GARAGE_ENV,
            signal.SIGTERM,
            {"cwd": folder},
        )
        return self._child.start()

    def reclaim(self, min_bytes: int) -> None:
        """Free the blocks of deleted objects now, if they take more than `min_bytes`.

        Garage waits ten minutes, since an upload in progress may be about to share a block. With
        Garage stopped there is none. https://garagehq.deuxfleurs.fr/documentation/design/internals/
        """
        if not self._child.running or sum(self._unreferenced_blocks().values()) <= min_bytes:
            return
        announce_store_restart(self._data_dir.path)
        stop_all([self._child])
        try:
            for path in self._unreferenced_blocks():
                path.unlink()
        finally:
            self._child.start()

    def _unreferenced_blocks(self) -> dict[Path, int]:
        """Return the size of each block file that waits to be deleted."""
        folder, sizes = self._data_dir.folder("garage"), {}
        location = f"{(folder / 'meta' / 'db.sqlite').as_uri()}?mode=ro"
        with closing(sqlite3.connect(location, uri=True)) as database:
            digests = database.execute(_UNREFERENCED_BLOCKS_SQL).fetchall()
        for (digest,), suffix in product(digests, ("", ".zst")):
            path = folder / "data" / digest[:2] / digest[2:4] / (digest + suffix)
            with suppress(FileNotFoundError):
                sizes[path] = path.stat().st_size
        return sizes

    def wait_ready(self, bin_dir: Path, child: Child) -> None:
        child.wait_until(lambda: self._run(bin_dir, "status").returncode == 0)
        marker = self._data_dir.folder("garage") / "configured"
        if not marker.exists():
            self._configure(bin_dir)
            marker.touch()

    def _configure(self, bin_dir: Path) -> None:
        """Create the layout and the key.

        An interrupted first start may have done some steps, so only the last one's status counts.
        """
        identity = self._data_dir.identity
        node = self._run(bin_dir, "node", "id", "-q").stdout.partition("@")[0]
        key = identity.s3_access_key
        steps = (
            # With one node, the capacity is a weight and not a limit.
            ("layout", "assign", "-z", "local", "-c", "1T", node),
            ("layout", "apply", "--version", "1"),
            ("key", "import", "--yes", "-n", "stenofarm", key, identity.s3_secret_key),
            ("key", "allow", "--create-bucket", key),
        )
        outcomes = [self._run(bin_dir, *step) for step in steps]
        if outcomes[-1].returncode:
            errors = "".join(outcome.stderr for outcome in outcomes if outcome.returncode)
            raise FarmError("start_failed", f"Could not set up Garage: {errors}")

    def _run(self, bin_dir: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [bin_dir / "garage", *arguments],
            cwd=self._data_dir.folder("garage"),
            env=_GARAGE_ENV,
            capture_output=True,
            text=True,
        )
