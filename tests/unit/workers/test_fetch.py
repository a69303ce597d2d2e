"""Which faults in a download are worth another attempt. Every host here is on loopback."""

import re
import socket
import ssl
from contextlib import closing
from types import SimpleNamespace

import pytest

from stenofarm.errors import FarmError, TransientFetchError
from stenofarm.farm import Farm
from stenofarm.services.http import AddressGuard
from stenofarm.services.s3 import S3Config
from stenofarm.settings import Settings
from stenofarm.workers.stages import fetch
from tests.support.farm import MockWebServer


def is_retried(url, allowed=("127.0.0.1",)):
    farm = SimpleNamespace(settings=Settings(), guard=AddressGuard(allowed))
    with pytest.raises(FarmError) as raised:
        list(fetch.fetch(farm, url))
    return isinstance(raised.value, TransientFetchError)


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.fixture(scope="module")
def host():
    with closing(MockWebServer()) as web:
        yield web


@pytest.mark.parametrize("status", [403, 404, 408, 429, 500, 503])
def test_a_busy_host_is_asked_again_and_a_refusal_stands(host, status):
    host.handlers["/a"] = lambda request: request.answer(status)
    assert is_retried(f"{host.url}/a") == (status > 404)


def test_a_refused_connection_and_a_silent_host_are_tried_again(monkeypatch):
    monkeypatch.setattr(fetch, "TIMEOUT_SECONDS", 0.05)
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a"
        assert is_retried(url)
        listener.listen()
        assert is_retried(url)


@pytest.mark.parametrize("code", [socket.EAI_AGAIN, socket.EAI_FAIL, socket.EAI_NONAME])
def test_a_resolver_that_is_down_is_asked_again_and_an_unknown_name_is_not(monkeypatch, code):
    monkeypatch.setattr(socket, "getaddrinfo", raising(socket.gaierror(code, "No address")))
    assert is_retried("http://localhost/a") == (code != socket.EAI_NONAME)


def test_a_key_for_sources_is_used_at_the_farms_own_store(host):
    seen = []
    host.handlers["/talks/a.wav"] = lambda request: (
        seen.append(request.headers["Authorization"]),
        request.answer(200, b"audio"),
    )
    keys = {"source_s3_access_key": "reader", "source_s3_secret_key": "secret"}
    # Nothing connects to the database.
    unused = {"database_url": "postgresql://127.0.0.1/unused"}
    settings = Settings(s3_url=host.url, source_s3_region="far", **keys, **unused)
    # Asked first, since a request that ignored the farm's own URL would leave this machine.
    assert S3Config.for_sources(settings).url == host.url
    assert list(fetch.fetch(Farm(settings), "s3://talks/a.wav")) == [b"audio"]
    assert re.search(r"Credential=reader/\d+/far/", seen[0])


def test_a_blocked_address_fails_at_once(host):
    assert not is_retried(f"{host.url}/a", allowed=())


def test_tls_is_tried_again_only_if_it_broke_off(host, monkeypatch):
    url = host.url.replace("http", "https")
    expired = ssl.SSLCertVerificationError(ssl.SSL_ERROR_SSL, "certificate has expired")
    monkeypatch.setattr(ssl.SSLContext, "wrap_socket", raising(expired))
    assert not is_retried(url)
    monkeypatch.setattr(ssl.SSLContext, "wrap_socket", raising(ssl.SSLEOFError(ssl.SSL_ERROR_EOF)))
    assert is_retried(url)
