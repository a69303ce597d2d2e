"""Finding the accelerators that this process may use, and handing some of them to a child."""

from collections.abc import Sequence

from stenofarm.catalog import Accelerator
from stenofarm.hardware.devices import Device, Hardware


def detect(override: Accelerator | None = None) -> Hardware:
    return Hardware(override or "cpu")


def only(hardware: Hardware, devices: Sequence[Device]) -> dict[str, str]:
    return {}


def describe(hardware: Hardware) -> str:
    return hardware.accelerator
