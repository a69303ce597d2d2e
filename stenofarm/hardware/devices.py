"""The kinds of accelerator, the pins that name them, and a machine's devices and cores."""

import os
from dataclasses import dataclass
from typing import Literal

Accelerator = Literal["cpu", "nvidia", "amd", "metax", "iluvatar", "mthreads", "ascend"]
# What a job may ask to run on.
Pin = Literal[Accelerator, "gpu"]
UNPINNED = ""
GIB = 2**30


def pins_met_by(accelerator: str) -> tuple[str, ...]:
    """Return the pins of the jobs that a worker on this accelerator may run."""
    return (UNPINNED, "cpu") if accelerator == "cpu" else (UNPINNED, "gpu", accelerator)


@dataclass(frozen=True)
class Device:
    # As the vendor's visible-devices variable names it.
    id: str
    name: str
    # None where the vendor's tool does not say.
    total_bytes: int | None = None
    free_bytes: int | None = None


@dataclass(frozen=True)
class Hardware:
    """The devices that this process may use. A CPU has none."""

    accelerator: Accelerator
    devices: tuple[Device, ...] = ()
    # Visible devices that should get no worker, each with the reason. They are among `devices` only
    # if the operator named their vendor, and it has no others.
    unsuitable: tuple[tuple[Device, str], ...] = ()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
