"""Metrics that only grow. Each is added to in the transaction whose work it counts."""

from typing import Literal

from sqlalchemy import select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from stenofarm.models.tables import Counter

Name = Literal["jobs_ended", "retries", "webhook_attempts", "webhook_delays", "webhook_delay_sum"]

_fresh = insert(Counter)
_ADD = _fresh.on_conflict_do_update(
    index_elements=[Counter.name, Counter.labels],
    set_={"value": Counter.value + _fresh.excluded.value},
)


def add(session: Session, name: Name, *labels: str, amount: float = 1) -> None:
    session.connection().execute(_ADD, {"name": name, "labels": " ".join(labels), "value": amount})


def read(session: Session, name: Name) -> dict[tuple[str, ...], float]:
    rows = session.scalars(select(Counter).where(Counter.name == name))
    return {tuple(row.labels.split()): row.value for row in rows}
