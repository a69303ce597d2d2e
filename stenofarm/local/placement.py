"""Which of this machine's devices each model worker gets."""

import logging
import os
from collections.abc import Mapping, Sequence

from stenofarm.errors import PermanentError
from stenofarm.hardware.detection import detect, only
from stenofarm.hardware.devices import Device, Hardware
from stenofarm.local.children import Child, stenofarm_command
from stenofarm.settings import Settings
from stenofarm.speech.backends.vllm.support import require_installed

logger = logging.getLogger(__name__)

# The devices of one worker: none on a CPU, or where the operator named a vendor that was not found.
Place = Sequence[Device]


def usable_hardware(settings: Settings) -> Hardware:
    """A first try on a machine with a GPU should work, even before vLLM is installed."""
    hardware = detect(settings.accelerator)
    if hardware.accelerator != "cpu":
        try:
            require_installed(hardware.accelerator)
        except PermanentError as error:
            if settings.accelerator:
                raise
            logger.warning("Using the CPU. %s", error.message)
            return Hardware("cpu")
    return hardware


def places(hardware: Hardware, settings: Settings) -> list[Place]:
    if settings.topology == "sharded" or not hardware.devices:
        return [hardware.devices]
    return [[device] for device in hardware.devices]


def roomiest(hardware: Hardware, settings: Settings) -> Place:
    return max(places(hardware, settings), key=lambda place: sum(d.free_bytes or 0 for d in place))


def worker(
    model: str, hardware: Hardware, place: Place, *options: str, env: Mapping[str, str] = os.environ
) -> Child:
    """Give a worker that is not yet started, and that sees no other device."""
    accelerator = hardware.accelerator
    command = stenofarm_command(
        "worker", f"--model={model}", f"--accelerator={accelerator}", *options
    )
    name = " ".join(["the worker on", accelerator, *(device.id for device in place)])
    return Child(name, command, env={**env, **(only(hardware, place) if place else {})})
