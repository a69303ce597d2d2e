"""A real PostgreSQL that is demoted, vanishes, or is only slow."""

import asyncio
from contextlib import aclosing, closing, contextmanager

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import text

from stenofarm.api.app import create_app
from stenofarm.api.routes import monitoring
from stenofarm.errors import FarmError
from stenofarm.farm import Farm
from stenofarm.local.services import Postgres
from stenofarm.models import database as connections
from stenofarm.models.database import JOBS_CHANNEL, Database, upgrade_schema
from stenofarm.services.outages import OUTAGE_TYPES, unavailable_service
from stenofarm.settings import Settings
from tests.support.farm import MockWebServer, wait_for
from tests.support.hosted_services import Endpoint, Server, free_port, sql


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with closing(Server(Postgres, tmp_path_factory.mktemp("postgres")).start()) as server:
        sql(server.url, "CREATE TABLE notes (n int)")
        yield server


@pytest.fixture
def endpoint(server, monkeypatch):
    monkeypatch.setattr(connections, "SILENCE_SECONDS", 0.5)
    with closing(Endpoint(server.port)) as endpoint:
        yield endpoint


@pytest.fixture
def database(server, endpoint):
    database = Database(server.url_at(endpoint.address))
    yield database
    database.engine.dispose()


@contextmanager
def read_only(server):
    def switch(value):
        sql(server.url, f"ALTER SYSTEM SET default_transaction_read_only = {value}")
        sql(server.url, "SELECT pg_reload_conf()")
        wait_for(lambda: sql(server.url, "SHOW transaction_read_only") == [(value,)])

    switch("on")
    try:
        yield
    finally:
        switch("off")


@contextmanager
def an_outage():
    with pytest.raises(OUTAGE_TYPES) as raised:
        yield
    assert unavailable_service(raised.value) == "the database"


def write(database):
    with database.transaction() as session:
        session.execute(text("INSERT INTO notes VALUES (1)"))


def test_a_connection_that_is_read_only_is_an_outage_and_is_replaced(database):
    with database.transaction() as session:
        session.execute(text("SET default_transaction_read_only = on"))
    with an_outage():
        write(database)
    write(database)


def test_a_demoted_server_is_an_outage_on_old_connections_and_new(server, database):
    write(database)
    with read_only(server):
        for attempt in (Database.check, Database.check, write):
            with an_outage():
                attempt(database)
    write(database)


def test_a_vanished_primary_holds_up_neither_a_statement_nor_the_pool(endpoint, database):
    with an_outage(), database.transaction() as session:
        session.execute(text("SELECT 1"))
        endpoint.vanish()
        session.execute(text("SELECT 1"))
    write(database)
    endpoint.vanish()
    write(database)


def test_a_slow_statement_is_waited_for(database):
    with database.transaction() as session:
        assert session.scalar(text("SELECT 7 FROM pg_sleep(1.5)")) == 7


def test_a_slow_statement_is_waited_for_on_a_server_that_admits_nobody_else(server, endpoint):
    sql(server.url, "CREATE ROLE lone LOGIN PASSWORD 'first' CONNECTION LIMIT 1")
    database = Database(f"postgresql://lone:first@{endpoint.address}/postgres")
    with database.transaction() as session:
        assert session.scalar(text("SELECT 7 FROM pg_sleep(1)")) == 7
        sql(server.url, "ALTER ROLE lone PASSWORD 'second'")
        assert session.scalar(text("SELECT 7 FROM pg_sleep(1)")) == 7
    database.engine.dispose()


def test_a_migration_is_waited_for_when_no_second_connection_gets_through(
    endpoint, database, monkeypatch
):
    def slowly(config, _):
        endpoint.target = free_port()
        config.attributes["connection"].execute(text("INSERT INTO notes SELECT 7 FROM pg_sleep(1)"))

    monkeypatch.setattr("alembic.command.upgrade", slowly)
    upgrade_schema(database)
    with an_outage(), database.transaction() as session:
        assert session.scalar(text("SELECT count(*) FROM notes WHERE n = 7")) == 1
        endpoint.vanish()
        session.execute(text("SELECT 1"))


def test_the_url_outranks_the_default_timeouts(server):
    for query, expected in (("", "10000"), ("?tcp_user_timeout=2500&connect_timeout=9", "2500")):
        database = Database(server.url + query)
        with database.engine.connect() as connection:
            given = connection.connection.driver_connection.info.get_parameters()
        database.engine.dispose()
        assert given["tcp_user_timeout"] == expected


def test_the_dispatcher_notices_that_its_notifications_have_stopped(server, endpoint, database):
    def listen_on(notifications):
        with an_outage():
            wait_for(lambda: notifications.wait(0.05), seconds=30)

    with database.task_changes() as notifications:
        endpoint.vanish()
        listen_on(notifications)
    with database.task_changes() as notifications, read_only(server):
        listen_on(notifications)


def test_the_api_notices_that_its_notifications_have_stopped(server, endpoint, database):
    async def listen():
        async with aclosing(database.ended_jobs()) as ended:
            first = asyncio.ensure_future(anext(ended))
            while not first.done():
                sql(server.url, f"NOTIFY {JOBS_CHANNEL}, 'job_1'")
                await asyncio.wait([first], timeout=0.1)
            assert first.result() == "job_1"
            endpoint.vanish()
            with an_outage():
                async for _ in ended:
                    pass

    asyncio.run(listen())


def test_readyz_fails_while_a_service_is_read_only_refuses_or_hangs(server, monkeypatch):
    def unready():
        response = http.get("/readyz")
        assert response.status_code == 503
        return response.json()["detail"]

    with closing(MockWebServer()) as store:
        answer = store.server.RequestHandlerClass
        answer.do_HEAD = lambda request: request.answer(200)
        keys = {"s3_access_key": "key", "s3_secret_key": "secret"}
        with closing(Farm(Settings(database_url=server.url, s3_url=store.url, **keys))) as farm:
            http = TestClient(create_app(farm))
            assert http.get("/readyz").json() == {"status": "ok"}
            with read_only(server):
                assert "the database" in unready()
            answer.do_HEAD = lambda request: request.answer(403)
            assert "the object store" in unready()
            monkeypatch.setattr(monitoring, "READY_SECONDS", 1)
            answer.do_HEAD = lambda request: (store.closed.wait(), request.answer(200))
            unready()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql+asyncpg://me:hunter2@127.0.0.1/farm",
        "postgresql://me:50%hunter2@127.0.0.1/farm",
        "postgresql://me:a@hunter2@127.0.0.1/farm",
        "postgresql://me:hunter2/a@127.0.0.1/farm",
        "postgresql://me:hunter2@[::1/farm",
    ],
)
def test_a_malformed_url_is_refused_without_its_password(url):
    with pytest.raises(FarmError, match="STENOFARM_DATABASE_URL") as raised:
        Database(url)
    assert "hunter2" not in raised.value.message
    assert raised.value.__context__ is None
