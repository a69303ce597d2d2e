"""Whose tasks get the free slots.

The tenant that holds the fewest slots goes first, and of equals the one served longest ago.
Priority orders only a tenant's own tasks, or everyone would ask for the highest.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import count

from stenofarm.models.task_queue import Waiting

# With its webhook receivers together, a tenant holds at most three slots for each that is free.
_TENANT_SLOTS_PER_FREE = 3


class Shares:
    """One for each stage, and for each model."""

    def __init__(self, keep_spare: bool) -> None:
        """With `keep_spare`, no party holds more slots than are free.

        That suits stages whose slots are cheap, and which a slow host can hold for long.
        """
        self._keep_spare = keep_spare
        self._turns = count(1)
        self._last_turn: dict[str, int] = {}

    def choose(
        self, waiting: Iterable[Waiting], holders: Iterable[str], free: int
    ) -> Iterator[Waiting]:
        """`holders` has the party of each task that is under way."""
        lines: defaultdict[str, deque[Waiting]] = defaultdict(deque)
        for task in sorted(waiting, key=lambda task: task.rank):
            lines[task.party].append(task)
        last_turn = self._last_turn = {party: self._last_turn.get(party, 0) for party in lines}
        held = Counter(holders)
        by_tenant = Counter(map(_tenant, held.elements()))
        while free > 0:
            able = [party for party, line in lines.items() if line]
            if self._keep_spare:
                most = _TENANT_SLOTS_PER_FREE * free
                able = [p for p in able if held[p] < free and by_tenant[_tenant(p)] < most]
            if not able:
                return
            party = min(able, key=lambda p: (by_tenant[_tenant(p)], held[p], last_turn[p]))
            held[party] += 1
            by_tenant[_tenant(party)] += 1
            last_turn[party] = next(self._turns)
            free -= 1
            yield lines[party].popleft()


def _tenant(party: str) -> str:
    return party.partition(" ")[0]
