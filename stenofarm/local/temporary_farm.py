"""A local farm that runs as a child process, for the length of one command."""

import os
import shlex
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from stenofarm.errors import FarmError
from stenofarm.hardware.detection import detect
from stenofarm.hardware.devices import Accelerator, Pin, pins_met_by
from stenofarm.local.placement import plan_farm
from stenofarm.local.supervisor import POLL_SECONDS, STOP_SECONDS, ChildProcess, stenofarm_command
from stenofarm.settings import load_settings, variable

# Inherited from another farm, these would make this one take that farm's work.
_OTHER_FARM_PREFIXES = tuple(
    map(variable, ("database_", "broker_", "s3_", "api_key", "webhook_secret"))
)


@contextmanager
def temporary_farm(model: str | None, pin: Pin | None = None) -> Iterator[tuple[str, str]]:
    """Run a farm in a temporary folder. Yield its URL and key. It shares our stderr."""
    with (
        tempfile.TemporaryDirectory(prefix="stenofarm-") as data,
        farm_in_folder(Path(data), model, pin) as access,
    ):
        yield access


@contextmanager
def farm_in_folder(
    data: Path,
    model: str | None,
    pin: Pin | None,
    locks: Sequence[int] = (),
    live_slots: int | None = 1,
) -> Iterator[tuple[str, str]]:
    """Run a farm in a folder that is kept, and yield its URL and key.

    It inherits the descriptors in `locks`, so if we are killed, they are held until it has stopped.
    One command needs one live slot at most, so by default its worker does not measure its speed.
    """
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_OTHER_FARM_PREFIXES)
    }
    if live_slots is not None:
        env.setdefault(variable("live_slots"), str(live_slots))
    if pin:
        env[variable("accelerator")] = _require_accelerator(pin)
    options = [f"--data={data}", "--port=0", "--quiet", *([f"--model={model}"] if model else [])]
    env_file = data / "env"
    # A farm that was killed leaves its file behind.
    env_file.unlink(missing_ok=True)
    command = stenofarm_command("up", *options)
    farm = ChildProcess("The farm", command, env=env, popen_options={"pass_fds": locks}).start()
    try:
        while not env_file.exists():
            if not farm.running:
                raise FarmError("start_failed", "The local farm did not start.")
            time.sleep(POLL_SECONDS)
        found = read_env(env_file)
        yield found[variable("url")], found[variable("api_key")]
    finally:
        farm.process.terminate()
        # It stops its processes, and then its services.
        farm.process.wait(3 * STOP_SECONDS)


def read_env(path: Path) -> dict[str, str]:
    """Parse a farm's `env` file: the variables with which to use or join it."""
    return dict(line.split("=", 1) for line in shlex.split(path.read_text()))


def default_model(pin: Pin | None) -> str:
    """Return the model that a farm here would serve, without starting one."""
    settings = load_settings()
    if pin:
        settings = settings.model_copy(update={"accelerator": _require_accelerator(pin)})
    return plan_farm(settings)[0]


def _require_accelerator(pin: Pin) -> Accelerator:
    """Return the accelerator that meets `pin`, or raise.

    No other worker will join, so a job that this machine cannot serve would only wait.
    """
    accelerator = "cpu" if pin == "cpu" else detect(load_settings().accelerator).accelerator
    if pin not in pins_met_by(accelerator):
        message = (
            f"This machine has no {pin} device. Leave --accelerator out, or set STENOFARM_URL."
        )
        raise FarmError("no_worker", message)
    return accelerator
