"""Garage, the local farm's S3-compatible store."""

import os
import signal
import sqlite3
import subprocess
from contextlib import closing, suppress
from itertools import product
from pathlib import Path

from stenofarm.errors import FarmError
from stenofarm.local.address import LOOPBACK, with_port
from stenofarm.local.children import Child, stop_all
from stenofarm.local.home import Home, write_private
from stenofarm.services.disk import announce_store_restart

REGION = "us-east-1"
_CONFIG = """\
metadata_dir = "meta"
data_dir = "data"
db_engine = "sqlite"
metadata_fsync = true
data_fsync = true
# Garage checks a compressed block by a far cheaper sum, so even this halves the cost of a read.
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
_UNREFERENCED = """
SELECT lower(hex(k)) FROM tree_block_local_rc
WHERE k IN (SELECT substr(k, 9) FROM tree_block_local_resync_queue)
    AND length(v) = 16 AND substr(v, 1, 8) = zeroblob(8)
"""
_ENVIRONMENT = {
    "PATH": os.defpath,
    "GARAGE_CONFIG_FILE": "garage.toml",
    "RUST_LOG": "warn",
    # Or glibc hands each block's buffer back to the kernel, and faults it in again.
    "MALLOC_MMAP_THRESHOLD_": str(4 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(8 * 2**20),
    # And each thread would keep buffers of its own.
    "MALLOC_ARENA_MAX": "1",
}


class Garage:
    name = "garage"
    setting = "s3_url"

    def __init__(self, home: Home) -> None:
        self._home = home

    def settings(self, endpoint: str) -> dict[str, str]:
        identity = self._home.identity
        return {
            self.setting: f"http://{endpoint}",
            "s3_region": REGION,
            "s3_access_key": identity.s3_access_key,
            "s3_secret_key": identity.s3_secret_key,
        }

    def start(self, programs: Path) -> Child:
        home, folder = self._home, self._home.folder("garage")
        config = _CONFIG.format(
            api=with_port(home.address.bind, home.port(self.name)),
            rpc=with_port(LOOPBACK.bind, home.port("garage_rpc", LOOPBACK)),
            rpc_secret=home.identity.s3_rpc_secret,
            region=REGION,
        )
        write_private(folder / "garage.toml", config)
        self._child = Child(
            "Garage",
            [programs / "garage", "server"],
            home.log("garage"),
            _ENVIRONMENT,
            signal.SIGTERM,
            {"cwd": folder},
        )
        return self._child.start()

    def reclaim(self, least_bytes: int) -> None:
        """Free the blocks of deleted objects now, if they take more than so many bytes.

        Garage waits ten minutes, since an upload under way may be about to share a block. With
        Garage stopped there is none. https://garagehq.deuxfleurs.fr/documentation/design/internals/
        """
        if not self._child.running or sum(self._unreferenced().values()) <= least_bytes:
            return
        announce_store_restart(self._home.path)
        stop_all([self._child])
        try:
            for path in self._unreferenced():
                path.unlink()
        finally:
            self._child.start()

    def _unreferenced(self) -> dict[Path, int]:
        """Give the size of each block's file."""
        folder, sizes = self._home.folder("garage"), {}
        location = f"{(folder / 'meta' / 'db.sqlite').as_uri()}?mode=ro"
        with closing(sqlite3.connect(location, uri=True)) as database:
            digests = database.execute(_UNREFERENCED).fetchall()
        for (digest,), suffix in product(digests, ("", ".zst")):
            path = folder / "data" / digest[:2] / digest[2:4] / (digest + suffix)
            with suppress(FileNotFoundError):
                sizes[path] = path.stat().st_size
        return sizes

    def wait_ready(self, programs: Path, child: Child) -> None:
        child.wait_until(lambda: self._run(programs, "status").returncode == 0)
        marker = self._home.folder("garage") / "configured"
        if not marker.exists():
            self._configure(programs)
            marker.touch()

    def _configure(self, programs: Path) -> None:
        """An interrupted first start may have taken some steps, so only the last one counts."""
        identity = self._home.identity
        node = self._run(programs, "node", "id", "-q").stdout.partition("@")[0]
        key = identity.s3_access_key
        steps = (
            # With one node, the capacity is a weight and not a limit.
            ("layout", "assign", "-z", "local", "-c", "1T", node),
            ("layout", "apply", "--version", "1"),
            ("key", "import", "--yes", "-n", "stenofarm", key, identity.s3_secret_key),
            ("key", "allow", "--create-bucket", key),
        )
        outcomes = [self._run(programs, *step) for step in steps]
        if outcomes[-1].returncode:
            errors = "".join(outcome.stderr for outcome in outcomes if outcome.returncode)
            raise FarmError("start_failed", f"Could not set up Garage: {errors}")

    def _run(self, programs: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [programs / "garage", *arguments],
            cwd=self._home.folder("garage"),
            env=_ENVIRONMENT,
            capture_output=True,
            text=True,
        )
