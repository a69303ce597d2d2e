"""A local farm for the length of one command."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stenofarm.catalog import Pin, pins_met_by
from stenofarm.errors import PermanentError
from stenofarm.hardware.detection import detect
from stenofarm.local.children import POLL_SECONDS, STOP_SECONDS, Child, stenofarm_command
from stenofarm.settings import load_settings, variable

# Left over from another farm, these would make this one take that farm's work.
_OTHER_FARM = tuple(map(variable, ("database_", "broker_", "s3_", "api_key", "webhook_secret")))


@contextmanager
def throwaway_farm(model: str | None, pin: Pin | None = None) -> Iterator[tuple[str, str]]:
    """Give the farm's URL and key. It reports its own progress on our stderr."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(_OTHER_FARM)}
    if pin:
        env[variable("accelerator")] = _present(pin)
    with tempfile.TemporaryDirectory(prefix="stenofarm-") as data:
        options = [
            "--data",
            data,
            "--port",
            "0",
            "--quiet",
            *([f"--model={model}"] if model else []),
        ]
        farm = Child("The farm", stenofarm_command("up", *options), env=env).start()
        try:
            env_file = Path(data) / "env"
            while not env_file.exists():
                if not farm.running:
                    raise PermanentError("start_failed", "The local farm did not start.")
                time.sleep(POLL_SECONDS)
            found = dict(line.split("=", 1) for line in env_file.read_text().splitlines())
            yield found[variable("url")], found[variable("api_key")]
        finally:
            farm.process.terminate()
            # It stops its parts, then its services.
            farm.process.wait(3 * STOP_SECONDS)


def _present(pin: Pin) -> str:
    """No other worker will join, so a job that this machine cannot serve would only wait."""
    accelerator = "cpu" if pin == "cpu" else detect(load_settings().accelerator).accelerator
    if pin not in pins_met_by(accelerator):
        message = (
            f"This machine has no {pin} device. Leave --accelerator out, or set STENOFARM_URL."
        )
        raise PermanentError("no_worker", message)
    return accelerator
