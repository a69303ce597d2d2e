"""`stenofarm up --listen`, with a network namespace for each machine."""

import json
import os
import socket
from urllib.parse import urlsplit

import psycopg
import pytest
import redis

from stenofarm.errors import FarmError
from stenofarm.local import services
from stenofarm.local.address import LOOPBACK, Address, resolve
from stenofarm.local.data_dir import lock_data_dir
from stenofarm.local.services import run_services
from stenofarm.local.supervisor import stenofarm_command
from stenofarm.services import paths
from stenofarm.settings import PREFIX, Settings, variable
from stenofarm.speech.sample import SAMPLE_PATH
from tests.support import media
from tests.support.farm import is_gone, process, running_farm, wait_for
from tests.support.namespaces import two_machines

URLS = ("url", "database_url", "broker_url", "s3_url")


@pytest.fixture
def machines(tiny_folder, monkeypatch):
    """They have no way out, so the model and the programs are fetched first."""
    services.install_programs(paths.cache_dir(Settings()))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with two_machines() as pair:
        yield pair


@pytest.fixture
def here(machines):
    with machines[0].entered():
        yield machines[0]


def listening(processes):
    sockets = [each for p in processes if not is_gone(p) for each in p.net_connections("tcp")]
    return {tuple(each.laddr) for each in sockets if each.status == "LISTEN"}


def test_a_worker_on_another_machine_does_the_job(machines, here, tmp_path, capfd):
    # A folder that has only listened on loopback, and a shell that has loaded its `env`.
    with lock_data_dir(tmp_path) as home, run_services(home, Settings()) as services:
        stale = services.settings
    identity = json.loads((tmp_path / "identity.json").read_text())

    options = ("--listen=0.0.0.0", "--workers=0", "--model=whisper-tiny")
    with running_farm(tmp_path, *options, **stale) as farm:
        urls = [urlsplit(getattr(farm.settings, name)) for name in URLS]
        assert {url.hostname for url in urls} == {here.ipv4}
        assert listening(farm.descendants()) == {
            *(("0.0.0.0", url.port) for url in urls),
            ("127.0.0.1", identity["ports"]["garage_rpc"]),
        }
        bare = {name: value for name, value in os.environ.items() if not name.startswith(PREFIX)}
        env = {**bare, **farm.variables}
        with machines[1].entered():
            with process(stenofarm_command("worker", "--accelerator=cpu"), env) as worker:
                wait_for(lambda: farm.client.fleet().workers or worker.poll() is not None)
                (only,) = farm.client.fleet().workers
                assert str(worker.pid) in only.id
                transcript = farm.client.result(farm.client.submit(SAMPLE_PATH).id)
            assert media.plain_words(transcript.text) == media.SAMPLE_WORDS
            assert_locked(farm)
    assert capfd.readouterr().err.count("not encrypted") == 1

    # And back, in a shell that has loaded the shared farm's `env`.
    shared = {name: farm.variables[variable(name)] for name in stale}
    with lock_data_dir(tmp_path) as home, run_services(home, Settings(**shared)) as services:
        assert services.settings == stale
        with psycopg.connect(stale["database_url"]) as database:
            assert database.execute("SELECT count(*) FROM jobs").fetchone() == (1,)
            rules = database.execute("SELECT address FROM pg_hba_file_rules").fetchall()
            assert {address for (address,) in rules} <= {None, "127.0.0.1", "::1"}
        with machines[1].entered():
            for url in urls:
                with pytest.raises(ConnectionRefusedError):
                    socket.create_connection((url.hostname, url.port))


def assert_locked(farm):
    settings = farm.settings
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(settings.database_url, password="wrong")
    broker = urlsplit(settings.broker_url)
    with (
        redis.Redis(broker.hostname, broker.port, retry=None) as client,
        pytest.raises(redis.AuthenticationError),
    ):
        client.ping()
    with farm.http_as(None) as stranger:
        assert stranger.get("/v1/jobs").status_code == 401
        assert stranger.get(f"{settings.s3_url}/{settings.s3_bucket}").status_code == 403


@pytest.fixture
def names(here, monkeypatch):
    known = {
        "farm": ["127.0.1.1", here.ipv6, here.ipv4],
        "myself": ["127.0.1.1"],
        "neighbour": ["10.83.0.2"],
        "localhost": ["127.0.0.1"],
    }
    look_up = socket.getaddrinfo

    def answer(name, port, *arguments, **options):
        options = {"type": socket.SOCK_STREAM, "flags": socket.AI_NUMERICHOST}
        return [each for ip in known.get(name, [name]) for each in look_up(ip, port, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", answer)


def test_what_an_address_means(here, names):
    assert resolve(here.ipv4) == Address(here.ipv4, here.ipv4)
    assert resolve(f"[{here.ipv6}]") == Address(here.ipv6, here.ipv6)
    assert resolve("::") == Address("::", here.ipv6)
    assert resolve("farm") == Address(here.ipv4, "farm")
    assert resolve("127.0.0.1") == LOOPBACK
    assert not resolve("localhost").is_shared

    here.ip("link add uplink type veth peer name spare")
    here.ip("address add 10.84.0.1/24 dev uplink")
    here.ip("link set spare up")
    here.ip("link set uplink up")
    wait_for(lambda: "state UP" in here.ip("link show uplink"))
    assert resolve("0.0.0.0") == Address("0.0.0.0", here.ipv4)
    here.ip("route add default dev uplink")
    assert resolve("0.0.0.0") == Address("0.0.0.0", "10.84.0.1")


def test_an_unusable_address_is_refused_with_those_that_would_do(here, names):
    causes = {
        "10.83.0.2": "not an address of this machine",
        "10.83.0.255": "not an address of this machine",
        "neighbour": "means 10.83.0.2",
        "myself": "no other machine can reach",
        "fe80::1%cable": "link-local",
        f"{here.ipv4}:8300": "--port",
        "unheard-of": "known host name",
        "": "known host name",
    }
    for given, cause in causes.items():
        with pytest.raises(FarmError, match=f"{cause}.*one of: {here.ipv4}, {here.ipv6}"):
            resolve(given)
    here.ip("link set cable down")
    with pytest.raises(FarmError, match="no IPv4 address"):
        resolve("0.0.0.0")
