"""Which cards a visible-devices variable leaves, by CUDA's rules, which the others copy."""

from collections.abc import Sequence
from dataclasses import dataclass

from stenofarm.hardware.devices import Device

_UUID_PREFIXES = ("GPU-", "MIG-")


@dataclass(frozen=True)
class Card:
    """A device, with what a variable may call it and whether it deserves a worker."""

    device: Device
    # The slices of a partitioned card share its index.
    index: int
    # None where the probe cannot tell, as opposed to a card that has none.
    uuids: tuple[str, ...] | None = None
    # Why it should get no worker, if so. Such a card still takes up its index.
    fault: str | None = None


def visible(cards: Sequence[Card], listing: str) -> list[Card]:
    """The listed cards, in the order listed, up to the first entry that names none."""
    chosen: list[Card] = []
    for entry in listing.split(","):
        card = _named(cards, entry.strip())
        if card is None:
            break
        if card not in chosen:
            chosen.append(card)
    return chosen


def _named(cards: Sequence[Card], entry: str) -> Card | None:
    if entry.isdecimal():
        return next((card for card in cards if card.index == int(entry)), None)
    if not entry.startswith(_UUID_PREFIXES):
        return None
    if cards and all(card.uuids is None for card in cards):
        # Nothing here can check it, so it goes to the runtime as it is.
        return Card(Device(entry, cards[0].device.name), index=-1)
    matches = [
        card
        for card in cards
        if any(uuid.lower().startswith(entry.lower()) for uuid in card.uuids or ())
    ]
    is_unambiguous = len({card.index for card in matches}) == 1
    return matches[0] if is_unambiguous else None
