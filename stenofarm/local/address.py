"""Where a local farm listens, and the name by which other machines reach it."""

import fcntl
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

from stenofarm.errors import FarmError

_SIOCGIFFLAGS, _SIOCGIFADDR = 0x8913, 0x8915
_IFF_RUNNING = 0x40
# Temporary, duplicate, deprecated and tentative IPv6 addresses.
_IFA_F_UNSTABLE = 0x01 | 0x08 | 0x20 | 0x40


@dataclass(frozen=True)
class Address:
    # An IP address of this machine, or the wildcard address.
    bind: str
    # What goes into URLs: a name or an IP address.
    host: str

    @property
    def is_shared(self) -> bool:
        return not ip_address(self.bind).is_loopback

    def listen(self, port: int, backlog: int | None = None) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.bind else socket.AF_INET
        return socket.create_server((self.bind, port), family=family, backlog=backlog)


LOOPBACK = Address("127.0.0.1", "127.0.0.1")


def with_port(host: str, port: int | None) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    """Return whether a host is loopback by its spelling alone, without DNS."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower().rstrip(".").rpartition(".")[2] == "localhost"


def resolve(given: str) -> Address:
    """Resolve and validate the value of `--listen`."""
    text = given.strip().removeprefix("[").removesuffix("]")
    try:
        ip = ip_address(text)
    except ValueError:
        return _resolve_name(text)
    if ip.is_unspecified:
        if found := next(_local_addresses(ip.version), None):
            return Address(str(ip), found)
        raise _bad_address(text, f"no IPv{ip.version} address was found for other machines to use")
    if ip.version == 6 and (ip.is_link_local or "%" in text):
        raise _bad_address(text, "a link-local address is spelt differently on each machine")
    if not _is_local(str(ip)):
        raise _bad_address(text, "it is not an address of this machine")
    return Address(str(ip), str(ip))


def _resolve_name(name: str) -> Address:
    if ":" in name or "/" in name:
        raise _bad_address(
            name, "it must be an address or a host name alone, and --port sets the port"
        )
    try:
        records = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise _bad_address(name, "it is neither an address nor a known host name") from None
    # IPv4 first, which every machine has.
    ips = [str(record[4][0]) for record in sorted(records, key=lambda record: record[0])]
    usable = [ip for ip in ips if is_loopback(ip) == is_loopback(name)]
    if not usable:
        # Many systems list their own name in /etc/hosts like this.
        raise _bad_address(name, f"here it means {ips[0]}, which no other machine can reach")
    if local := next(filter(_is_local, usable), None):
        return Address(local, name)
    raise _bad_address(name, f"it means {usable[0]}, which is not an address of this machine")


def _is_local(ip: str) -> bool:
    """Return whether this machine has the address, by connecting to a listener on it.

    Binding alone would also succeed on a broadcast or multicast address.
    """
    try:
        with Address(ip, ip).listen(0) as probe:
            socket.create_connection(probe.getsockname()[:2], timeout=1).close()
    except OSError:
        return False
    return True


def _bad_address(given: str, cause: str) -> FarmError:
    local = ", ".join([*_local_addresses(4), *_local_addresses(6)])
    advice = f"one of: {local}" if local else "an address of this machine"
    return FarmError("bad_address", f"Cannot listen on {given!r}: {cause}. Give --listen {advice}.")


def _local_addresses(version: int) -> Iterator[str]:
    """Yield the addresses that Linux lists, the default route's first. No packet is sent."""
    defaults = [row for row in _proc_net_table("route")[1:] if int(row[7], 16) == 0]
    routed = [row[0] for row in sorted(defaults, key=lambda row: int(row[6]))]
    for name in dict.fromkeys([*routed, *(name for _, name in socket.if_nameindex())]):
        with suppress(OSError):
            (flags,) = struct.unpack_from("H", _interface_ioctl(name, _SIOCGIFFLAGS))
            if flags & _IFF_RUNNING:
                found = _ipv4_addresses(name) if version == 4 else _ipv6_addresses(name)
                yield from (str(ip) for ip in found if not (ip.is_loopback or ip.is_link_local))


def _ipv4_addresses(interface: str) -> list[IPv4Address]:
    return [IPv4Address(_interface_ioctl(interface, _SIOCGIFADDR)[4:8])]


def _ipv6_addresses(interface: str) -> list[IPv6Address]:
    return [
        IPv6Address(int(digits, 16))
        for digits, _, _, _, flags, name in _proc_net_table("if_inet6")
        if name == interface and not int(flags, 16) & _IFA_F_UNSTABLE
    ]


def _interface_ioctl(interface: str, request: int) -> bytes:
    """Run an ioctl on an interface, and return what follows the name in its `struct ifreq`."""
    with socket.socket(type=socket.SOCK_DGRAM) as any_socket:
        return fcntl.ioctl(any_socket, request, struct.pack("16s24x", interface.encode()))[16:]


def _proc_net_table(name: str) -> list[list[str]]:
    path = Path("/proc/net") / name
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []
