"""The SSRF guard, and the HTTP client for URLs that users name: audio URLs and webhooks.

The guard checks the addresses that a name resolves to, and the socket connects to one of those very
addresses. So neither a redirect nor DNS rebinding gets round it.
"""

import math
import socket
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from ssl import SSLContext
from typing import Any

import httpcore2
import httpx2

from stenofarm.errors import FarmError

IPAddress = IPv4Address | IPv6Address

USER_AGENT = "Mozilla/5.0 (compatible; stenofarm)"
_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")


def is_public(address: IPAddress) -> bool:
    address = _embedded_ipv4(address)
    if isinstance(address, IPv6Address) and address not in _GLOBAL_UNICAST:
        return False
    return address.is_global and not address.is_multicast


def is_same_origin(first: httpx2.URL, then: httpx2.URL) -> bool:
    """Compare origins. An upgrade from http to https, on their default ports, is the same one."""
    is_upgrade = (first.scheme, first.port, then.scheme) == ("http", None, "https")
    is_same_scheme = first.scheme == then.scheme or is_upgrade
    return is_same_scheme and (first.host, first.port) == (then.host, then.port)


class AddressGuard:
    """Allows public addresses, and the names and networks that the operator has listed."""

    def __init__(self, allowed: Sequence[str]) -> None:
        self._names: set[str] = set()
        self._networks: list[IPv4Network | IPv6Network] = []
        for entry in allowed:
            try:
                self._networks.append(ip_network(entry, strict=False))
            except ValueError:
                self._names.add(entry.lower().rstrip("."))

    def allows(self, host: str, address: IPAddress) -> bool:
        return (
            is_public(address)
            or host.lower().rstrip(".") in self._names
            or any(_embedded_ipv4(address) in network for network in self._networks)
        )

    def resolve(self, host: str) -> list[str]:
        """Return the host's allowed addresses, or raise if it has none."""
        answers = socket.getaddrinfo(host.encode(), None, type=socket.SOCK_STREAM)
        addresses = [str(answer[4][0]) for answer in answers]
        allowed = [address for address in addresses if self.allows(host, ip_address(address))]
        if not allowed:
            raise FarmError(
                "address_refused",
                f"{host} is a private address. To let the farm reach it, the operator adds it to "
                "STENOFARM_ALLOW_HOSTS.",
            )
        return allowed

    def check(self, url: str) -> None:
        """Refuse at intake what a connection would refuse. A name that does not resolve passes."""
        with suppress(socket.gaierror):
            self.resolve(httpx2.URL(url).raw_host.decode())

    def client(self, timeout_seconds: float, total_seconds: float = math.inf) -> httpx2.Client:
        """Return a guarded client. `total_seconds` stops a host that trickles bytes for ever."""
        backend = _GuardedBackend(self, time.monotonic() + total_seconds)
        transport = httpx2.HTTPTransport(verify=_tls())
        # The transport takes no network back end, but its pool does.
        transport._pool = httpcore2.ConnectionPool(_tls(), network_backend=backend)
        return httpx2.Client(
            transport=transport,
            trust_env=False,
            timeout=timeout_seconds,
            headers={"User-Agent": USER_AGENT},
        )


def _embedded_ipv4(address: IPAddress) -> IPAddress:
    """Return the IPv4 address inside a NAT64, IPv4-mapped or 6to4 one. Any other is unchanged."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


@cache
def _tls() -> SSLContext:
    return httpx2.create_ssl_context()


class _GuardedBackend(httpcore2.SyncBackend):
    def __init__(self, guard: AddressGuard, deadline: float) -> None:
        self._guard, self._deadline = guard, deadline

    def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore2.NetworkStream:
        try:
            *others, last = self._guard.resolve(host)
        except socket.gaierror as error:
            raise httpcore2.ConnectError(error.strerror) from error
        connect_tcp = super().connect_tcp

        def connect(address: str) -> httpcore2.NetworkStream:
            left = _time_left(timeout, self._deadline)
            stream = connect_tcp(address, port, left, local_address, socket_options)
            return _DeadlineStream(stream, self._deadline)

        for address in others:
            with suppress(httpcore2.ConnectError, httpcore2.ConnectTimeout):
                return connect(address)
        return connect(last)


def _time_left(timeout: float | None, deadline: float) -> float | None:
    left = min(deadline - time.monotonic(), timeout or math.inf)
    if left <= 0:
        raise httpcore2.ReadTimeout("timed out")
    return None if left == math.inf else left


class _DeadlineStream(httpcore2.NetworkStream):
    def __init__(self, stream: httpcore2.NetworkStream, deadline: float) -> None:
        self._stream, self._deadline = stream, deadline

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._stream.read(max_bytes, _time_left(timeout, self._deadline))

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._stream.write(buffer, _time_left(timeout, self._deadline))

    def start_tls(
        self,
        ssl_context: SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> httpcore2.NetworkStream:
        left = _time_left(timeout, self._deadline)
        return _DeadlineStream(
            self._stream.start_tls(ssl_context, server_hostname, left), self._deadline
        )

    def close(self) -> None:
        self._stream.close()

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)
