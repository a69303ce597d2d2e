"""What detection finds."""

from dataclasses import dataclass

from stenofarm.catalog.models import Accelerator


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
