"""The SSRF guard. It classifies here, and connects only to the test's own server."""

from ipaddress import ip_address

import httpx2
import pytest

from stenofarm.errors import FarmError
from stenofarm.services.http import AddressGuard, is_public, is_same_origin
from tests.support.farm import MockWebServer

PRIVATE = """
    127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1 224.0.0.1
    :: ::1 fe80::1 fd00::1 ff02::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: ::10.0.0.1
"""


@pytest.mark.parametrize("address", PRIVATE.split())
def test_private_addresses(address):
    assert not is_public(ip_address(address))


@pytest.mark.parametrize("address", ["93.184.216.34", "2606:4700::1", "64:ff9b::5db8:d822"])
def test_public_addresses(address):
    assert is_public(ip_address(address))


def test_the_operator_allows_names_and_networks():
    guard = AddressGuard(["10.1.0.0/16", "NAS.local."])
    assert guard.allows("anything", ip_address("10.1.9.9"))
    assert guard.allows("nas.local", ip_address("192.168.0.2"))
    assert not guard.allows("nas.local.example", ip_address("10.2.0.1"))


def test_a_redirect_is_checked_too():
    web = MockWebServer()
    web.redirects["/first"] = f"{web.url}/second"
    by_name = web.url.replace("127.0.0.1", "localhost")
    with (
        AddressGuard(["localhost"]).client(5) as client,
        pytest.raises(FarmError, match="STENOFARM_ALLOW_HOSTS"),
    ):
        client.get(f"{by_name}/first", follow_redirects=True)
    web.close()
    assert web.gets == ["/first"]


@pytest.mark.parametrize(
    ("first", "then", "is_same"),
    [
        ("http://a.example/x", "http://A.example:80/y", True),
        ("http://a.example/x", "https://a.example/x", True),
        ("https://a.example/x", "http://a.example/x", False),
        ("http://a.example:81/x", "https://a.example:81/x", False),
        ("https://a.example/x", "https://a.example:444/x", False),
        ("https://a.example/x", "https://cdn.a.example/x", False),
    ],
)
def test_an_origin_is_a_scheme_a_host_and_a_port_or_its_upgrade(first, then, is_same):
    assert is_same_origin(httpx2.URL(first), httpx2.URL(then)) == is_same
