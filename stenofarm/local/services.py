"""A local farm's services: PostgreSQL, Valkey and Garage, installed from conda-forge.

Each class has `start`, `wait_ready` and `settings`, and is used only if the farm's settings name no
external service of its kind.
"""

import asyncio
import fcntl
import hashlib
import os
import pwd
import shutil
import signal
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import redis

from stenofarm.errors import FarmError
from stenofarm.local.address import LOOPBACK, with_port
from stenofarm.local.data_dir import DataDir, write_private
from stenofarm.local.supervisor import ChildProcess, parent_death_hook, stop_all
from stenofarm.services import paths
from stenofarm.services.disk import announce_store_restart
from stenofarm.services.paths import is_root
from stenofarm.settings import Settings

POSTGRES_USER = "stenofarm"
_UNPRIVILEGED_USER = "nobody"
_POSTGRES_SETTINGS = (
    *("max_connections=300", "shared_buffers=64MB", "unix_socket_directories=", "jit=off"),
    # The write-ahead log must fit in the disk's reserve, and a recycled file keeps erased rows.
    *("max_wal_size=256MB", "wal_recycle=off"),
)
# The folder's own rules admit only loopback. These are in force only while the farm is shared.
_SHARED_RULES_FILE = "pg_hba.shared.conf"
_SHARED_RULES = f"include pg_hba.conf\nhost all {POSTGRES_USER} all scram-sha-256\n"

# A data folder belongs to one major version of PostgreSQL and of Garage.
CONDA_PACKAGES = ("postgresql 18.*", "valkey-server 9.*", "garage 2.*")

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
    children: list[ChildProcess]
    # How to reach them, by the names of `Settings`.
    settings: dict[str, str]
    # None if the settings name an external store.
    store: "Garage | None"


@contextmanager
def run_services(data_dir: DataDir, settings: Settings) -> Iterator[Services]:
    """Run the services that the settings do not name, for the length of the block."""
    garage = Garage(data_dir)
    services = (garage, Valkey(data_dir), Postgres(data_dir))
    needed = [service for service in services if _is_managed(service, data_dir, settings)]
    children: list[ChildProcess] = []
    try:
        if needed:
            folder = install_programs(paths.cache_dir(settings))
            for service in needed:
                children.append(service.start(folder))
            for service, child in zip(needed, children, strict=True):
                service.wait_ready(folder, child)
        found = (service.settings(data_dir.endpoint(service.name)) for service in needed)
        connection_settings = {name: value for each in found for name, value in each.items()}
        yield Services(children, connection_settings, garage if garage in needed else None)
    finally:
        stop_all(children)


def _is_managed(
    service: "Garage | Valkey | Postgres", data_dir: DataDir, settings: Settings
) -> bool:
    """Return whether the service is ours to start: its setting is unset, or points at it.

    A shell that loaded an earlier `env` of this folder still means this folder's services.
    """
    endpoints = data_dir.identity.endpoints.get(service.name, [])
    managed = [service.settings(endpoint)[service.setting] for endpoint in endpoints]
    return getattr(settings, service.setting) in (None, *managed)


def install_programs(cache: Path, packages: tuple[str, ...] = CONDA_PACKAGES) -> Path:
    """Install the services from conda-forge, once for each machine. Return their `bin` folder."""
    prefix = cache / f"programs-{hashlib.sha256(repr(packages).encode()).hexdigest()[:8]}"
    finished = prefix / "installed"
    if finished.exists():
        return prefix / "bin"
    # As root, PostgreSQL runs as another user, who has to read these files.
    umask = os.umask(0o022)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "programs.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not finished.exists():
                if packages == CONDA_PACKAGES:
                    print("Installing PostgreSQL, Valkey and Garage (64 MB, once)", file=sys.stderr)
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_solve_and_install(packages, prefix, cache / "downloads"))
                finished.touch()
                shutil.rmtree(cache / "downloads")
    except Exception as error:
        raise FarmError(
            "install_failed",
            f"Could not install PostgreSQL, Valkey and Garage from conda-forge into {cache}: "
            f"{error}\nCheck the network and STENOFARM_CACHE_DIR, or name services of your own in "
            "STENOFARM_DATABASE_URL, STENOFARM_BROKER_URL and STENOFARM_S3_URL.",
        ) from error
    finally:
        os.umask(umask)
    return prefix / "bin"


async def _solve_and_install(packages: tuple[str, ...], prefix: Path, downloads: Path) -> None:
    # Slow to import, and needed once.
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records, prefix, cache_dir=downloads / "packages", show_progress=sys.stderr.isatty()
    )


class Postgres:
    """The database. It refuses to run as root, so root runs it as another user."""

    name = "postgres"
    setting = "database_url"

    def __init__(self, data_dir: DataDir) -> None:
        self._data_dir = data_dir

    def settings(self, endpoint: str) -> dict[str, str]:
        password = self._data_dir.identity.database_password
        return {self.setting: f"postgresql://{POSTGRES_USER}:{password}@{endpoint}/postgres"}

    def start(self, bin_dir: Path) -> ChildProcess:
        data = self._data_dir.path / "postgres"
        if not data.exists():
            self._initialise(bin_dir, data)
        location, options = _postgres_access(data)
        address, port = self._data_dir.address, str(self._data_dir.port(self.name))
        command = [f"{bin_dir}/postgres", "-D", location, "-h", address.bind, "-p", port]
        command += [f"--{setting}" for setting in _POSTGRES_SETTINGS]
        if address.is_shared:
            (data / _SHARED_RULES_FILE).write_text(_SHARED_RULES)
            (data / _SHARED_RULES_FILE).chmod(0o644)
            command.append(f"--hba_file={location}/{_SHARED_RULES_FILE}")
        log = self._data_dir.log("postgres")
        return ChildProcess(
            "PostgreSQL", command, log, _postgres_env(), popen_options=options
        ).start()

    def wait_ready(self, bin_dir: Path, child: ChildProcess) -> None:
        host, port = self._data_dir.address.host, str(self._data_dir.identity.ports[self.name])
        probe = [f"{bin_dir}/pg_isready", "-q", "-h", host, "-p", port, "-U", POSTGRES_USER]
        probe += ["-d", "postgres"]
        child.wait_until(lambda: subprocess.run(probe, env=_postgres_env()).returncode == 0)

    def _initialise(self, bin_dir: Path, data: Path) -> None:
        """Run initdb in a temporary folder and rename that, so an interruption is harmless."""
        shutil.rmtree(data.with_suffix(".new"), ignore_errors=True)
        temporary = self._data_dir.folder("postgres.new")
        location, options = _postgres_access(temporary)
        password, writer = os.pipe()
        os.write(writer, self._data_dir.identity.database_password.encode())
        os.close(writer)
        if is_root():
            os.fchown(password, options["user"], options["group"])
        command = [f"{bin_dir}/initdb", "-D", location, "-U", POSTGRES_USER, "-A", "scram-sha-256"]
        command += ["--pwfile=/dev/stdin", "--encoding=UTF8", "--no-locale", "--wal-segsize=1"]
        try:
            subprocess.run(
                command,
                stdin=password,
                env=_postgres_env(),
                capture_output=True,
                check=True,
                preexec_fn=parent_death_hook(signal.SIGKILL),
                **options,
            )
        except PermissionError as error:
            raise FarmError(
                "start_failed",
                f"PostgreSQL refuses to run as root, and the user {_UNPRIVILEGED_USER} cannot run "
                f"{command[0]}. Set STENOFARM_CACHE_DIR to a folder that every user can read.",
            ) from error
        except subprocess.CalledProcessError as error:
            message = f"Could not create the database: {error.stderr.decode(errors='replace')}"
            raise FarmError("start_failed", message) from error
        finally:
            os.close(password)
        temporary.rename(data)


def _postgres_env() -> dict[str, str]:
    """Return an environment without the user's PG* variables, which are for another server."""
    return {"PATH": os.defpath, "LC_ALL": "C"}


def _postgres_access(data: Path) -> tuple[str, dict[str, Any]]:
    """Return the path by which PostgreSQL reaches `data`, and its `Popen` options."""
    if not is_root():
        return str(data), {"cwd": data}
    user = pwd.getpwnam(_UNPRIVILEGED_USER)
    if data.stat().st_uid != user.pw_uid or not any(data.iterdir()):
        for path in (data, *data.rglob("*")):
            os.lchown(path, user.pw_uid, user.pw_gid)
    # That user may be unable to traverse the parent folders, so root changes directory for it.
    options = {"cwd": data, "user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
    return "/proc/self/cwd", options


class Valkey:
    """The broker. It persists nothing, since every message can be resent from Postgres."""

    name = "valkey"
    setting = "broker_url"

    def __init__(self, data_dir: DataDir) -> None:
        self._data_dir = data_dir

    def settings(self, endpoint: str) -> dict[str, str]:
        return {self.setting: f"redis://:{self._data_dir.identity.broker_password}@{endpoint}/0"}

    def start(self, bin_dir: Path) -> ChildProcess:
        data_dir = self._data_dir
        config = data_dir.folder("valkey") / "valkey.conf"
        write_private(
            config,
            f"bind {data_dir.address.bind}\nport {data_dir.port(self.name)}\nsave ''\n"
            f"requirepass {data_dir.identity.broker_password}\nlocale-collate C\n",
        )
        command = [bin_dir / "valkey-server", config]
        options = {"cwd": config.parent}
        return ChildProcess(
            "Valkey", command, data_dir.log("valkey"), popen_options=options
        ).start()

    def wait_ready(self, bin_dir: Path, child: ChildProcess) -> None:
        child.wait_until(self._responds)

    def _responds(self) -> bool:
        url = self.settings(self._data_dir.endpoint(self.name))[self.setting]
        try:
            with redis.Redis.from_url(url, socket_timeout=1) as client:
                return bool(client.ping())
        except redis.RedisError:
            return False


class Garage:
    """The S3-compatible object store."""

    name = "garage"
    setting = "s3_url"

    def __init__(self, data_dir: DataDir) -> None:
        self._data_dir = data_dir

    def settings(self, endpoint: str) -> dict[str, str]:
        identity = self._data_dir.identity
        return {
            self.setting: f"http://{endpoint}",
            "s3_region": GARAGE_REGION,
            "s3_access_key": identity.s3_access_key,
            "s3_secret_key": identity.s3_secret_key,
        }

    def start(self, bin_dir: Path) -> ChildProcess:
        data_dir, folder = self._data_dir, self._data_dir.folder("garage")
        config = _GARAGE_CONFIG.format(
            api=with_port(data_dir.address.bind, data_dir.port(self.name)),
            rpc=with_port(LOOPBACK.bind, data_dir.port("garage_rpc", LOOPBACK)),
            rpc_secret=data_dir.identity.s3_rpc_secret,
            region=GARAGE_REGION,
        )
        write_private(folder / "garage.toml", config)
        self._child = ChildProcess(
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

    def wait_ready(self, bin_dir: Path, child: ChildProcess) -> None:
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
