"""Valkey for the local farm. It keeps nothing on disk: Postgres can replace every message."""

from pathlib import Path

import redis

from stenofarm.local.children import Child
from stenofarm.local.home import Home, write_private


class Valkey:
    name = "valkey"
    setting = "broker_url"

    def __init__(self, home: Home) -> None:
        self._home = home

    def settings(self, endpoint: str) -> dict[str, str]:
        return {self.setting: f"redis://:{self._home.identity.broker_password}@{endpoint}/0"}

    def start(self, programs: Path) -> Child:
        home = self._home
        config = home.folder("valkey") / "valkey.conf"
        write_private(
            config,
            f"bind {home.address.bind}\nport {home.port(self.name)}\nsave ''\n"
            f"requirepass {home.identity.broker_password}\nlocale-collate C\n",
        )
        command = [programs / "valkey-server", config]
        options = {"cwd": config.parent}
        return Child("Valkey", command, home.log("valkey"), popen_options=options).start()

    def wait_ready(self, programs: Path, child: Child) -> None:
        child.wait_until(self._answers)

    def _answers(self) -> bool:
        url = self.settings(self._home.endpoint(self.name))[self.setting]
        try:
            with redis.Redis.from_url(url, socket_timeout=1) as client:
                return bool(client.ping())
        except redis.RedisError:
            return False
