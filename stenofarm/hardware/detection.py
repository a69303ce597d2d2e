"""Finding the accelerators that this process may use, and handing some of them to a child."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stenofarm.hardware import probes
from stenofarm.hardware.devices import GIB, Accelerator, Device, Hardware
from stenofarm.hardware.probes import Card, Machine, installed_cuda, visible_cards

# Waking eight idle cards can take a tool over ten seconds.
TOOL_TIMEOUT_S = 20.0

_CUDA = "CUDA_VISIBLE_DEVICES"
# An empty value would do for the runtimes, but vLLM reads it as no restriction.
_NO_DEVICES = "-1"


@dataclass(frozen=True)
class _Vendor:
    probe: Callable[[Machine], list[Card]]
    # The first that is set decides. Those of container runtimes are absent on purpose: they hold
    # the host's numbers, and have done their work before this process starts.
    variables: tuple[str, ...]
    child_settings: Mapping[str, str] = field(default_factory=dict)
    needs_ascending_ids: bool = False


# In order of preference: those that imitate NVIDIA before it, and AMD, which many processors
# contain, after it.
_VENDORS: dict[Accelerator, _Vendor] = {
    "metax": _Vendor(
        probes.metax,
        ("MACA_VISIBLE_DEVICES", _CUDA, "METAX_VISIBLE_DEVICES", "MX_VISIBLE_DEVICES"),
    ),
    "iluvatar": _Vendor(probes.iluvatar, (_CUDA, "ILUVATAR_VISIBLE_DEVICES")),
    "mthreads": _Vendor(probes.mthreads, ("MUSA_VISIBLE_DEVICES", _CUDA)),
    "ascend": _Vendor(probes.ascend, ("ASCEND_RT_VISIBLE_DEVICES",), needs_ascending_ids=True),
    # Left alone, CUDA numbers the fastest card first. UUIDs would avoid that, but older vLLM
    # takes only indexes.
    "nvidia": _Vendor(probes.nvidia, (_CUDA,), {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}),
    # vLLM refuses to start if these two differ. The probe applies ROCR_VISIBLE_DEVICES.
    "amd": _Vendor(probes.amd, ("HIP_VISIBLE_DEVICES", _CUDA)),
}


def detect(
    override: Accelerator | None = None,
    *,
    environment: Mapping[str, str] = os.environ,
    root: Path = Path("/"),
    timeout_s: float = TOOL_TIMEOUT_S,
    cuda: int | None = None,
) -> Hardware:
    """Return the first vendor with suitable devices that this process may use, or else the CPU.

    An `override` is trusted even if none of its devices is found or suitable. Tools are looked for
    on the PATH of `environment`, and /dev and /sys under `root`. `cuda` is the major version that
    vLLM is built for, by default as it is installed.
    """
    if override == "cpu":
        return Hardware("cpu")
    machine = Machine(environment, root, timeout_s, cuda or installed_cuda())
    unsuitable: tuple[tuple[Device, str], ...] = ()
    for accelerator in [override] if override else _by_preference(environment):
        cards = _probe_visible(_VENDORS[accelerator], machine)
        unsuitable += tuple((card.device, card.fault) for card in cards if card.fault)
        chosen = [card for card in cards if not card.fault]
        if chosen or override:
            return Hardware(accelerator, tuple(card.device for card in chosen or cards), unsuitable)
    return Hardware("cpu", (), unsuitable)


def visibility_variables(hardware: Hardware, devices: Sequence[Device]) -> dict[str, str]:
    """Return variables that, laid over those `hardware` was detected with, leave only `devices`.

    A process that keeps all its devices needs them too, before it imports torch: they make the
    runtime number the devices as detection did.
    """
    if not hardware.devices:
        return {}
    vendor = _VENDORS[hardware.accelerator]
    ids = [device.id for device in devices]
    if vendor.needs_ascending_ids:
        ids.sort(key=lambda number: (len(number), number))
    listing = ",".join(ids) or _NO_DEVICES
    return {**dict.fromkeys(vendor.variables, listing), **vendor.child_settings}


def describe(hardware: Hardware) -> str:
    """Return a line for people, such as `2 x NVIDIA L4, 22.5 GiB each`, with any warnings."""
    return ". ".join([_describe_used(hardware), *unsuitable_warnings(hardware)])


def unsuitable_warnings(hardware: Hardware) -> list[str]:
    """Return a sentence for each kind of unsuitable device, without its full stop."""
    kinds: dict[tuple[str, str, bool], list[str]] = {}
    for device, fault in hardware.unsuitable:
        kinds.setdefault((device.name, fault, device in hardware.devices), []).append(device.id)
    return [
        f"{name} ({', '.join(ids)}) {'may not work' if is_used else 'is skipped'}: {fault}"
        for (name, fault, is_used), ids in kinds.items()
    ]


def _describe_used(hardware: Hardware) -> str:
    if hardware.accelerator == "cpu":
        return "CPU"
    if not hardware.devices:
        return f"{hardware.accelerator}, no device found"
    kinds = Counter((device.name, _gibibytes(device)) for device in hardware.devices)
    return "; ".join(_describe_kind(name, size, count) for (name, size), count in kinds.items())


def _gibibytes(device: Device) -> float | None:
    return round(device.total_bytes / GIB, 1) if device.total_bytes else None


def _describe_kind(name: str, gibibytes: float | None, count: int) -> str:
    devices, each = (f"{count} x {name}", " each") if count > 1 else (name, "")
    return f"{devices}, {gibibytes} GiB{each}" if gibibytes else f"{devices}, memory unknown"


def _by_preference(environment: Mapping[str, str]) -> list[Accelerator]:
    """A vendor whose own variable is set comes first, so that a child keeps its parent's vendor."""

    def is_asked_for(accelerator: Accelerator) -> bool:
        variable = _VENDORS[accelerator].variables[0]
        return variable != _CUDA and variable in environment

    return sorted(_VENDORS, key=is_asked_for, reverse=True)


def _probe_visible(vendor: _Vendor, machine: Machine) -> list[Card]:
    cards = vendor.probe(machine)
    environment = machine.environment
    listing = next((environment[name] for name in vendor.variables if name in environment), "all")
    return cards if listing == "all" else visible_cards(cards, listing)
