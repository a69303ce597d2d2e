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

USER = "stenofarm"
_UNPRIVILEGED_USER = "nobody"
_SETTINGS = (
    *("max_connections=300", "shared_buffers=64MB", "unix_socket_directories=", "jit=off"),
    # The write-ahead log must fit in the disk's reserve, and a recycled file keeps erased rows.
    *("max_wal_size=256MB", "wal_recycle=off"),
)
# The folder's own rules admit only loopback. These are in force only while the farm is shared.
_SHARED_RULES_FILE = "pg_hba.shared.conf"
_SHARED_RULES = f"include pg_hba.conf\nhost all {USER} all scram-sha-256\n"


class Postgres:
    name = "postgres"
    setting = "database_url"

    def __init__(self, home: Home) -> None:
        self._home = home

    def settings(self, endpoint: str) -> dict[str, str]:
        password = self._home.identity.database_password
        return {self.setting: f"postgresql://{USER}:{password}@{endpoint}/postgres"}

    def start(self, programs: Path) -> Child:
        data = self._home.path / "postgres"
        if not data.exists():
            self._initialise(programs, data)
        location, options = _reach(data)
        address, port = self._home.address, str(self._home.port(self.name))
        command = [f"{programs}/postgres", "-D", location, "-h", address.bind, "-p", port]
        command += [f"--{setting}" for setting in _SETTINGS]
        if address.is_shared:
            (data / _SHARED_RULES_FILE).write_text(_SHARED_RULES)
            (data / _SHARED_RULES_FILE).chmod(0o644)
            command.append(f"--hba_file={location}/{_SHARED_RULES_FILE}")
        log = self._home.log("postgres")
        return Child("PostgreSQL", command, log, _environment(), popen_options=options).start()

    def wait_ready(self, programs: Path, child: Child) -> None:
        host, port = self._home.address.host, str(self._home.identity.ports[self.name])
        probe = [f"{programs}/pg_isready", "-q", "-h", host, "-p", port, "-U", USER]
        probe += ["-d", "postgres"]
        child.wait_until(lambda: subprocess.run(probe, env=_environment()).returncode == 0)

    def _initialise(self, programs: Path, data: Path) -> None:
        """The folder gets its name last, so that an interrupted first start does no harm."""
        shutil.rmtree(data.with_suffix(".new"), ignore_errors=True)
        draft = self._home.folder("postgres.new")
        location, options = _reach(draft)
        password, writer = os.pipe()
        os.write(writer, self._home.identity.database_password.encode())
        os.close(writer)
        if is_root():
            os.fchown(password, options["user"], options["group"])
        command = [f"{programs}/initdb", "-D", location, "-U", USER, "-A", "scram-sha-256"]
        command += ["--pwfile=/dev/stdin", "--encoding=UTF8", "--no-locale", "--wal-segsize=1"]
        try:
            subprocess.run(
                command,
                stdin=password,
                env=_environment(),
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
        draft.rename(data)


def _environment() -> dict[str, str]:
    """The user's PG* variables are meant for some other server."""
    return {"PATH": os.defpath, "LC_ALL": "C"}


def _reach(data: Path) -> tuple[str, dict[str, Any]]:
    """Give the name by which PostgreSQL finds `data`, and the options to start it with."""
    if not is_root():
        return str(data), {"cwd": data}
    user = pwd.getpwnam(_UNPRIVILEGED_USER)
    if data.stat().st_uid != user.pw_uid or not any(data.iterdir()):
        for path in (data, *data.rglob("*")):
            os.lchown(path, user.pw_uid, user.pw_gid)
    # That user may not pass through the folders above, so root enters for it.
    options = {"cwd": data, "user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
    return "/proc/self/cwd", options
