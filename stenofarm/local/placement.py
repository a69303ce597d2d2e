"""Which of this machine's devices each model worker gets."""

import logging
import os
from collections.abc import Mapping, Sequence

from stenofarm.catalog.models import canonical_model, default_model_for
from stenofarm.errors import FarmError
from stenofarm.hardware.detection import detect, objections, only
from stenofarm.hardware.devices import Device, Hardware
from stenofarm.local.children import Child, stenofarm_command
from stenofarm.settings import Settings
from stenofarm.speech.backends.vllm.sizing import GIB, least_bytes
from stenofarm.speech.backends.vllm.support import require_installed

logger = logging.getLogger(__name__)

# The devices of one worker: none on a CPU, or where the operator named a vendor that was not found.
Place = Sequence[Device]
# The settings that can make a model fit a smaller device.
_SIZING = (
    *("aligner", "gpu_aligner_memory_share", "gpu_context_length", "gpu_eager"),
    *("gpu_memory_share", "timing_model", "topology"),
)


def usable_hardware(settings: Settings) -> Hardware:
    """A first try on a machine with a GPU should work, even before vLLM is installed."""
    hardware = detect(settings.accelerator)
    model = canonical_model(settings.model or default_model_for(hardware.accelerator))
    hardware = with_room_for(model, hardware, settings)
    for objection in objections(hardware):
        logger.warning("%s.", objection)
    if hardware.accelerator != "cpu":
        try:
            require_installed(hardware.accelerator)
        except FarmError as error:
            if settings.accelerator:
                raise
            logger.warning("Using the CPU. %s", error.message)
            return Hardware("cpu")
    return hardware


def with_room_for(model: str, hardware: Hardware, settings: Settings) -> Hardware:
    """Skip the devices that are too small for a model, unless the operator has sized it."""
    if any(getattr(settings, name) != Settings.model_fields[name].default for name in _SIZING):
        return hardware
    needed = least_bytes(model, hardware.accelerator)
    small = [device for device in hardware.devices if 0 < (device.total_bytes or 0) < needed]
    fault = f"{model} needs {needed / GIB:.1f} GiB. To use it, name a smaller model"
    unsuitable = hardware.unsuitable + tuple((device, fault) for device in small)
    others = tuple(device for device in hardware.devices if device not in small)
    if others or settings.accelerator or not small:
        return Hardware(hardware.accelerator, others or hardware.devices, unsuitable)
    return Hardware("cpu", (), unsuitable)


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
