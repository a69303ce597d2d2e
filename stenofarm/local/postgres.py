"""PostgreSQL for the local farm."""

import os
import pwd
import shutil
import signal
import subprocess
from pathlib import Path
from typing import Any

from stenofarm.errors import FarmError
from stenofarm.local.children import Child, dying_with_parent
from stenofarm.local.home import Home
from stenofarm.services.paths import is_root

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


class Postgres:
    """The database. It refuses to run as root, so root runs it as another user."""

    name = "postgres"
    setting = "database_url"

    def __init__(self, data_dir: Home) -> None:
        self._data_dir = data_dir

    def settings(self, endpoint: str) -> dict[str, str]:
        password = self._data_dir.identity.database_password
        return {self.setting: f"postgresql://{POSTGRES_USER}:{password}@{endpoint}/postgres"}

    def start(self, bin_dir: Path) -> Child:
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
        return Child("PostgreSQL", command, log, _postgres_env(), popen_options=options).start()

    def wait_ready(self, bin_dir: Path, child: Child) -> None:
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
                preexec_fn=dying_with_parent(signal.SIGKILL),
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
