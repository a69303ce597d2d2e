"""Counters"""

from typing import Literal

from sqlalchemy import select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from stenofarm.models.tables import Counter

CounterName = Literal[
    "jobs_ended", "retries", "webhook_attempts", "webhook_delays", "webhook_delay_sum"
]

_fresh = insert(Counter)
_INCREMENT = _fresh.on_conflict_do_update(
    index_elements=[Counter.name, Counter.labels],
    set_={"value": Counter.value + _fresh.excluded.value},
)


def increment(session: Session, name: CounterName, *labels: str, amount: float = 1) -> None:
    """Add to a counter, in the transaction whose work it counts."""
    session.connection().execute(
        _INCREMENT, {"name": name, "labels": " ".join(labels), "value": amount}
    )


def read(session: Session, name: CounterName) -> dict[tuple[str, ...], float]:
    """Return a counter's values, by its labels' values."""
    rows = session.scalars(select(Counter).where(Counter.name == name))
    return {tuple(row.labels.split()): row.value for row in rows}
