"""Postgres: connections that survive poolers and failovers, LISTEN/NOTIFY, and migrations."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar, cast

import psycopg
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.errors import ReadOnlySqlTransaction
from sqlalchemy import ColumnElement, Connection, create_engine, event, func, select, text
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.orm import Session as Session
from sqlalchemy.orm import sessionmaker

from stenofarm.errors import FarmError

T = TypeVar("T")

TASKS_CHANNEL = "stenofarm_tasks"
JOBS_CHANNEL = "stenofarm_jobs"

# After this long without a reply, check that the server is still there.
SILENCE_SECONDS = 5.0
POLL_SECONDS = 0.05

# The URL may override each of these.
_DEFAULTS: dict[str, Any] = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    # Keepalives do nothing while data is unacknowledged.
    "tcp_user_timeout": 10_000,
    # After a failover, the name may still lead to the demoted server.
    "target_session_attrs": "read-write",
}
# A frozen process must not keep a job's row locked.
_CONFIGURE = """
SELECT set_config('idle_in_transaction_session_timeout', '10s', %(local)s),
    set_config('timezone', 'UTC', %(local)s), set_config('jit', 'off', %(local)s)
"""
_REQUIRE_WRITABLE = """
DO $$ BEGIN IF current_setting('transaction_read_only')::boolean THEN
    RAISE read_only_sql_transaction USING MESSAGE = 'the server is read-only';
END IF; END $$
"""
# Behind a pooler we do not know our server process, so any slow statement may be ours.
_IS_RUNNING = """
SELECT FROM pg_stat_activity
WHERE usename = session_user AND datname = current_database() AND pid <> pg_backend_pid()
    AND NOT starts_with(state, 'idle')
    AND coalesce(pid = %s, query_start < now() - interval '1 second')
"""
# A server that rejects a connection with one of these is alive. libpq gives no SQLSTATE for a
# failed connection.
_REJECTED_BY_SERVER = re.compile(
    "too many (clients|connections)|connection slots|no more connections|authentication failed"
)
# Behind a pooler, each new row from one of these queries replaces a notification.
_POLLS = {
    # It changes whenever a transaction that wrote has ended.
    TASKS_CHANNEL: "SELECT pg_current_snapshot()::text",
    JOBS_CHANNEL: (
        "SELECT id FROM jobs WHERE deleted_at IS NULL AND ended_at > now() - interval '2 seconds'"
    ),
}


def database_time(session: Session) -> datetime:
    """Return when the transaction began, by the clock that all machines share."""
    return session.execute(select(func.now())).scalar_one()


def from_now(seconds: float) -> ColumnElement[datetime]:
    """Return a deadline on the database's clock, so that machines need not agree on the time."""
    return func.now() + timedelta(seconds=seconds)


def notify(session: Session, channel: str, payload: str = "") -> None:
    """Notify listeners as the session's transaction commits. A repeat would add nothing."""
    sent = session.info.setdefault("notified", set())
    if (key := (session.get_transaction(), channel, payload)) not in sent:
        session.connection().exec_driver_sql("SELECT pg_notify(%s, %s)", (channel, payload))
        sent.add(key)


class Database:
    def __init__(self, url: str) -> None:
        self._conninfo = _conninfo(url)
        self.engine = create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            pool_pre_ping=True,
            pool_size=5,
            max_overflow=15,
            hide_parameters=True,
        )
        event.listen(self.engine, "begin", _configure_transaction)
        event.listen(self.engine, "handle_error", _reconnect_if_read_only)
        self._sessions = sessionmaker(self.engine, expire_on_commit=False)

    def transaction(self) -> AbstractContextManager[Session]:
        return self._sessions.begin()

    @contextmanager
    def migration(self) -> Iterator[Connection]:
        """Open a transaction with no time limit and no liveness checks.

        The statements that wait for its locks can fill a pooler, and no check would get through.
        """
        with self.engine.connect() as connection:
            driver = _driver(connection)
            driver.is_watched = False
            try:
                with connection.begin():
                    connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
                    yield connection
            finally:
                driver.is_watched = True

    def check(self) -> None:
        """Raise unless the server answers and takes writes."""
        with self.engine.begin() as connection:
            connection.exec_driver_sql(_REQUIRE_WRITABLE)

    def is_pooled(self) -> bool:
        """Return whether the connection goes through a pooler, such as PgBouncer."""
        with self.engine.connect() as connection:
            return _driver(connection).is_pooled

    def task_changes(self) -> AbstractContextManager["NotifyListener"]:
        return self._listen(TASKS_CHANNEL)

    async def ended_jobs(self) -> AsyncIterator[str]:
        """Yield each job's id as it ends. After a failover this raises, and is to be restarted."""
        run, stack = asyncio.get_running_loop().run_in_executor, ExitStack()
        thread = ThreadPoolExecutor(1, "listen")
        try:
            listener = await run(thread, stack.enter_context, self._listen(JOBS_CHANNEL))
            while True:
                # The wait is short, because the process cannot exit during it.
                for job_id in await run(thread, listener.wait, 0.25):
                    yield job_id
        finally:
            thread.submit(stack.close)
            thread.shutdown(wait=False)

    @contextmanager
    def _listen(self, channel: str) -> Iterator["NotifyListener"]:
        with closing(_PostgresConnection.open(self._conninfo)) as connection:
            yield (_PollingListener if connection.is_pooled else _DirectListener)(
                connection, channel
            )

    def _connect(self) -> "_PostgresConnection":
        connection = _PostgresConnection.open(self._conninfo)
        connection.autocommit = False
        return connection


def _conninfo(url: str) -> str:
    """Parse the URL and add the defaults. libpq's own errors would quote the password."""
    try:
        given = conninfo_to_dict(url.replace("postgresql+psycopg://", "postgresql://"))
    except (psycopg.ProgrammingError, UnicodeError):
        given = None
    if (
        given is None
        or "@" in str(given.get("host", ""))[1:]
        or not re.fullmatch(r"[\d,]*", str(given.get("port", "")))
    ):
        raise FarmError(
            "bad_setting",
            "STENOFARM_DATABASE_URL: write it as postgresql://user:password@host:port/database, "
            "with only libpq's parameters, and percent-encode any @, / or % in the password.",
        )
    return make_conninfo("", **_DEFAULTS | given)


def _driver(connection: Connection) -> "_PostgresConnection":
    return cast(_PostgresConnection, connection.connection.driver_connection)


def _configure_transaction(connection: Connection) -> None:
    if _driver(connection).is_pooled:
        connection.exec_driver_sql(_CONFIGURE, {"local": True})


def _reconnect_if_read_only(context: ExceptionContext) -> None:
    """Drop the whole pool: https://github.com/sqlalchemy/sqlalchemy/issues/7839."""
    if isinstance(context.original_exception, ReadOnlySqlTransaction):
        context.is_disconnect = True


class _PostgresConnection(psycopg.Connection[tuple[Any, ...]]):
    """A connection that keeps no session state behind a pooler, and detects a dead server.

    TCP's timeouts miss a frozen server, and one that has vanished behind a proxy. A statement
    timeout would end slow statements too, so when a reply is late, a second connection checks that
    its statement is still running.
    """

    is_pooled = False
    is_watched = True
    _conninfo: str | None = None

    @classmethod
    def open(cls, conninfo: str) -> "_PostgresConnection":
        try:
            return cls._open(conninfo)
        except psycopg.OperationalError as error:
            if "session is read-only" not in str(error):
                raise
            # PgBouncer repeats what its first server said of itself, even once that is promoted.
            self = cls._open(make_conninfo(conninfo, target_session_attrs="any"))
            if not self.is_pooled:
                self.close()
                raise
            return self

    @classmethod
    def _open(cls, conninfo: str) -> "_PostgresConnection":
        with ExitStack() as on_failure:
            self = on_failure.enter_context(closing(cls.connect(conninfo, autocommit=True)))
            # A pooler greets each client with a made-up process id.
            ((pid,),) = self.execute("SELECT pg_backend_pid()")
            self.is_pooled = pid != self.info.backend_pid
            if self.is_pooled:
                self.prepare_threshold = None
            else:
                self.execute(_CONFIGURE, {"local": False})
            on_failure.pop_all()
        self._conninfo = conninfo
        return self

    def wait(self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        return super().wait(self._watched(gen) if self.is_watched else gen, *args, **kwargs)

    def _watched(self, gen: PQGen[T]) -> PQGen[T]:
        """Wrap psycopg's I/O generator with the liveness check.

        psycopg resumes it ten times a second, with no event if the socket has none.
        """
        due, is_lost = time.monotonic() + SILENCE_SECONDS, False
        try:
            awaited = next(gen)
            while True:
                if events := (yield awaited):
                    due, is_lost = time.monotonic() + SILENCE_SECONDS, False
                elif time.monotonic() > due:
                    if is_lost:
                        self.pgconn.finish()
                        raise psycopg.OperationalError("the server has stopped answering")
                    is_lost = not self._is_statement_running()
                    # If it has only just finished, its reply is on the way.
                    due = time.monotonic() + (SILENCE_SECONDS / 5 if is_lost else SILENCE_SECONDS)
                awaited = gen.send(events)
        except StopIteration as end:
            result: T = end.value
            return result

    def _is_statement_running(self) -> bool:
        if self._conninfo is None:
            return False
        pid = None if self.is_pooled else self.info.backend_pid
        try:
            with closing(_PostgresConnection.connect(self._conninfo, autocommit=True)) as second:
                return second.execute(_IS_RUNNING, [pid]).rowcount > 0
        except psycopg.OperationalError as error:
            return bool(_REJECTED_BY_SERVER.search(str(error)))


class NotifyListener:
    """Receives the notifications on one channel."""

    def wait(self, seconds: float) -> list[str]:
        """Block until a notification or the timeout, and return all the payloads received."""
        raise NotImplementedError


class _DirectListener(NotifyListener):
    def __init__(self, connection: _PostgresConnection, channel: str) -> None:
        self._connection = connection
        self._checked = time.monotonic()
        connection.execute(f"LISTEN {channel}")

    def wait(self, seconds: float) -> list[str]:
        # A server that is no longer the primary just falls silent.
        if time.monotonic() - self._checked > SILENCE_SECONDS:
            self._connection.execute(_REQUIRE_WRITABLE)
            self._checked = time.monotonic()
        if received := list(self._connection.notifies(timeout=seconds, stop_after=1)):
            received += self._connection.notifies(timeout=0)
        return [notification.payload for notification in received]


class _PollingListener(NotifyListener):
    """Polls instead, since a transaction pooler does not pass notifications on."""

    def __init__(self, connection: _PostgresConnection, channel: str) -> None:
        self._connection, self._query = connection, _POLLS[channel]
        self._seen: set[str] = set()

    def wait(self, seconds: float) -> list[str]:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, POLL_SECONDS))
            before, self._seen = (
                self._seen,
                {row[0] for row in self._connection.execute(self._query)},
            )
            if new_rows := self._seen - before:
                return list(new_rows)
        return []


# The schema's revision

# The newest file in migrations/versions. Revisions are numbered, so they can be compared.
SCHEMA_REVISION = "0015"
_MIGRATIONS = Path(__file__).parents[1] / "migrations"
_MIGRATION_LOCK = 0x5354454E4F


def upgrade_schema(database: Database, revision: str = "head") -> None:
    # Only `migrate` and `up` need Alembic, and it is slow to import.
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    with database.migration() as connection:
        connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        config.attributes["connection"] = connection
        command.upgrade(config, revision)


def schema_revision(database: Database) -> str:
    with database.transaction() as session:
        if session.scalar(select(func.to_regclass("alembic_version"))) is None:
            return ""
        return str(session.scalar(text("SELECT version_num FROM alembic_version")) or "")


def require_current_schema(database: Database) -> None:
    """Raise if the schema is older. A newer one passes, so old parts run through an upgrade."""
    if schema_revision(database) < SCHEMA_REVISION:
        raise FarmError(
            "schema_outdated", "The database is not set up for this release. Run: stenofarm migrate"
        )
