"""A real Valkey that is demoted, wants TLS, or is a cluster."""

import asyncio
import subprocess
from contextlib import contextmanager
from functools import partial

import kombu.exceptions
import pytest
import redis
import redis.asyncio

from stenofarm.errors import FarmError
from stenofarm.models.task_queue import TaskMessage
from stenofarm.services import live_protocol
from stenofarm.services.outages import unavailable_service
from stenofarm.settings import Settings, load_settings
from stenofarm.workers.broker import Publisher, Queue, celery_app
from tests.support.hosted_services import free_port, installed, serving, valkey_pair

QUEUE, MESSAGE = Queue("prepare"), TaskMessage(1, "prepare", "token")
FAULTS = (redis.RedisError, kombu.exceptions.KombuError)


@contextmanager
def valkey(folder, *options, port_option="--port"):
    port = free_port()
    command = [installed() / "valkey-server", "--bind", "127.0.0.1", "--port", "0", "--save", ""]
    command += ["--locale-collate", "C", port_option, str(port), *options]
    with serving(command, port, cwd=folder, stdout=subprocess.DEVNULL):
        yield port


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with valkey_pair(tmp_path_factory.mktemp("valkey")) as pair:
        yield pair


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """Return the port of a server whose own certificate is for 127.0.0.1, and that certificate."""
    folder = tmp_path_factory.mktemp("tls")
    request = "req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=valkey -addext"
    command = [installed() / "openssl", *request.split(), "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    options = ["--tls-cert-file", "cert", "--tls-key-file", "key", "--tls-auth-clients", "no"]
    with valkey(folder, *options, port_option="--tls-port") as port:
        yield port, folder / "cert"


def test_the_dispatcher_waits_out_a_demoted_server_and_finds_the_new_primary(pair):
    publisher = Publisher(Settings(broker_url=pair.url))
    publisher.publish(QUEUE, MESSAGE)
    pair.fail_over()
    with pytest.raises(FAULTS) as raised:
        publisher.publish(QUEUE, MESSAGE)
    assert unavailable_service(raised.value) == "the broker"
    publisher.disconnect()
    before = publisher.depths([QUEUE])[QUEUE]
    publisher.publish(QUEUE, MESSAGE)
    assert publisher.depths([QUEUE]) == {QUEUE: before + 1}


def test_both_ends_of_a_live_stream_leave_a_demoted_server(pair):
    async def stream():
        async with redis.asyncio.Redis.from_url(pair.url, **live_protocol.REDIS_OPTIONS) as api:
            with redis.Redis.from_url(pair.url, **live_protocol.REDIS_OPTIONS) as worker:
                await api.ping()
                worker.ping()
                pair.fail_over(move_endpoint=False)
                with pytest.raises(redis.RedisError) as raised:
                    worker.blpop(["frames"], 1)
                assert unavailable_service(raised.value) == "the broker"
                pair.move_endpoint()
                await api.pipeline().rpush("frames", "audio").expire("frames", 60).execute()
                assert worker.blpop(["frames"], 1) == (b"frames", b"audio")

    asyncio.run(stream())


@pytest.mark.parametrize(
    ("host", "query", "is_accepted"),
    [
        ("127.0.0.1", "", False),
        ("127.0.0.1", "?ssl_cert_reqs=CERT_REQUIRED", False),
        ("127.0.0.1", "?ssl_check_hostname=true", False),
        ("127.0.0.1", "?ssl_ca_certs={cert}", True),
        ("127.0.0.1", "?ssl_cert_reqs=CERT_REQUIRED&ssl_ca_certs={cert}", True),
        ("127.0.0.1", "?ssl_cert_reqs=required&ssl_ca_certs={cert}", True),
        ("localhost", "?ssl_ca_certs={cert}", False),
        ("127.0.0.1", "?ssl_cert_reqs=none", True),
        ("127.0.0.1", "?ssl_cert_reqs=CERT_NONE", True),
    ],
)
def test_celery_and_redis_py_verify_tls_alike(tls, host, query, is_accepted):
    port, cert = tls
    settings = Settings(broker_url=f"rediss://{host}:{port}/0{query.format(cert=cert)}")
    app = celery_app(settings)
    with (
        app.connection_for_read() as reading,
        app.connection_for_write() as writing,
        redis.Redis.from_url(settings.broker_url, **live_protocol.REDIS_OPTIONS) as live,
    ):
        celerys = [partial(each.ensure_connection, max_retries=0) for each in (reading, writing)]
        for connect in (*celerys, live.ping):
            if is_accepted:
                connect()
            else:
                with pytest.raises(FAULTS, match="certificate verify failed"):
                    connect()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--cluster-enabled", "yes", "--cluster-port", "{port}"], "cluster mode"),
        (["--rename-command", "BLMOVE", ""], "Redis 6.2"),
    ],
)
def test_the_doctor_names_a_broker_that_will_not_do(tmp_path, options, cause):
    with (
        valkey(tmp_path, *(option.format(port=free_port()) for option in options)) as port,
        pytest.raises(FarmError, match=cause),
    ):
        Publisher(Settings(broker_url=f"redis://127.0.0.1:{port}")).probe()


def test_the_doctor_fails_a_replica_and_leaves_nothing_in_a_primary(pair):
    with pytest.raises(redis.ReadOnlyError):
        Publisher(Settings(broker_url=pair.replica.url)).probe()
    Publisher(Settings(broker_url=pair.url)).probe()
    with redis.Redis.from_url(pair.url) as primary:
        assert primary.keys("doctor*") == []


@pytest.mark.parametrize(
    "url",
    [
        "sentinel://:hunter2@127.0.0.1:26379",
        "redis://me:hunter2/a@127.0.0.1/0",
        "redis://me:1/hunter2@127.0.0.1/0",
        "redis://me:1#hunter2@127.0.0.1/0",
        "redis://:[hunter2]@127.0.0.1/0",
        "redis://:hunter2@127.0.0.1/0?ssl_cert_reqs=required",
        "rediss://:hunter2@127.0.0.1/0?ssl_cert_reqs=maybe",
        "rediss://127.0.0.1/0?password=hunter2",
    ],
)
def test_a_url_that_cannot_work_is_refused_without_its_password(monkeypatch, url):
    monkeypatch.setenv("STENOFARM_BROKER_URL", url)
    with pytest.raises(FarmError, match="STENOFARM_BROKER_URL") as raised:
        load_settings()
    assert "hunter2" not in raised.value.message
