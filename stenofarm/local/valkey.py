"""Valkey for the local farm. It keeps nothing on disk: Postgres can replace every message."""

from pathlib import Path

import redis

from stenofarm.local.children import Child
from stenofarm.local.home import Home, write_private


class Valkey:
    """The broker. It persists nothing, since every message can be resent from Postgres."""

    name = "valkey"
    setting = "broker_url"

    def __init__(self, data_dir: Home) -> None:
        self._data_dir = data_dir

    def settings(self, endpoint: str) -> dict[str, str]:
        return {self.setting: f"redis://:{self._data_dir.identity.broker_password}@{endpoint}/0"}

    def start(self, bin_dir: Path) -> Child:
        data_dir = self._data_dir
        config = data_dir.folder("valkey") / "valkey.conf"
        write_private(
            config,
            f"bind {data_dir.address.bind}\nport {data_dir.port(self.name)}\nsave ''\n"
            f"requirepass {data_dir.identity.broker_password}\nlocale-collate C\n",
        )
        command = [bin_dir / "valkey-server", config]
        options = {"cwd": config.parent}
        return Child("Valkey", command, data_dir.log("valkey"), popen_options=options).start()

    def wait_ready(self, bin_dir: Path, child: Child) -> None:
        child.wait_until(self._responds)

    def _responds(self) -> bool:
        url = self.settings(self._data_dir.endpoint(self.name))[self.setting]
        try:
            with redis.Redis.from_url(url, socket_timeout=1) as client:
                return bool(client.ping())
        except redis.RedisError:
            return False
