"""A local farm's data folder: its lock, its secrets and ports, and its `env` file."""

import fcntl
import os
import secrets
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, Field

from stenofarm.errors import FarmError
from stenofarm.local.address import LOOPBACK, Address, with_port
from stenofarm.models import tenants


def _secret(size: int = 32) -> str:
    return secrets.token_hex(size)


class Identity(BaseModel):
    """Made on the first start and kept, so that clients and workers carry on after a restart."""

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


class Home:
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
        # Folders from before `endpoints` was kept have listened only on loopback.
        for name, port in self.identity.ports.items():
            self.identity.endpoints.setdefault(name, [with_port(LOOPBACK.host, port)])

    def folder(self, name: str) -> Path:
        (self.path / name).mkdir(mode=0o700, exist_ok=True)
        return self.path / name

    def log(self, name: str) -> Path:
        return self.folder("logs") / f"{name}.log"

    def port(self, name: str, address: Address | None = None) -> int:
        """The port that `name` had last time, unless another program has taken it."""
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


def write_private(path: Path, text: str) -> None:
    """Only the owner can read the file, and no reader sees half of it."""
    draft = path.with_suffix(".draft")
    with open(draft, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


@contextmanager
def occupy(path: Path, address: Address = LOOPBACK) -> Iterator[Home]:
    """Hold the folder against a second farm. It has an `env` file only while a farm is ready."""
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
        home = Home(path, address)
        home.env_file.unlink(missing_ok=True)
        try:
            yield home
        finally:
            home.env_file.unlink(missing_ok=True)
