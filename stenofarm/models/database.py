"""Connections, the database's clock, and its notifications."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime, timedelta
from typing import Any

import psycopg
from sqlalchemy import ColumnElement, create_engine, func, select
from sqlalchemy.orm import Session as Session
from sqlalchemy.orm import sessionmaker

TASKS_CHANNEL = "stenofarm_tasks"
JOBS_CHANNEL = "stenofarm_jobs"

_NETWORK_LIMITS: dict[str, Any] = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
}
# A frozen process must not keep a job's row locked.
_SESSION_SETUP = (
    "SET idle_in_transaction_session_timeout = '10s'; SET timezone = 'UTC'; SET jit = off"
)


def from_now(seconds: float) -> ColumnElement[datetime]:
    """Every deadline is on the database's clock, so machines need not agree on the time."""
    return func.now() + timedelta(seconds=seconds)


def notify(session: Session, channel: str, payload: str = "") -> None:
    session.connection().exec_driver_sql("SELECT pg_notify(%s, %s)", (channel, payload))


class Database:
    def __init__(self, url: str) -> None:
        self._url = url.replace("postgresql+psycopg://", "postgresql://")
        self.engine = create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            pool_pre_ping=True,
            pool_size=5,
            max_overflow=15,
            hide_parameters=True,
        )
        self._sessions = sessionmaker(self.engine, expire_on_commit=False)

    def transaction(self) -> AbstractContextManager[Session]:
        return self._sessions.begin()

    def check(self) -> None:
        with self.transaction() as session:
            session.execute(select(1))

    @contextmanager
    def task_changes(self) -> Iterator["Bell"]:
        with psycopg.connect(self._url, autocommit=True, **_NETWORK_LIMITS) as connection:
            connection.execute(f"LISTEN {TASKS_CHANNEL}")
            yield Bell(connection)

    async def ended_jobs(self) -> AsyncIterator[str]:
        connecting = psycopg.AsyncConnection.connect(self._url, autocommit=True, **_NETWORK_LIMITS)
        async with await connecting as connection:
            await connection.execute(f"LISTEN {JOBS_CHANNEL}")
            async for notification in connection.notifies():
                yield notification.payload

    def _connect(self) -> psycopg.Connection:
        connection = psycopg.connect(self._url, **_NETWORK_LIMITS)
        connection.execute(_SESSION_SETUP)
        connection.commit()
        return connection


class Bell:
    def __init__(self, connection: psycopg.Connection) -> None:
        self._connection = connection

    def wait(self, seconds: float) -> None:
        """Return at the first ring, and take every ring that has piled up."""
        if list(self._connection.notifies(timeout=seconds, stop_after=1)):
            list(self._connection.notifies(timeout=0))
