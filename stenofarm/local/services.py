"""Starts the database, broker and object store that the settings do not name."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from stenofarm.local import programs
from stenofarm.local.children import Child, stop_all
from stenofarm.local.garage import Garage
from stenofarm.local.home import Home
from stenofarm.local.postgres import Postgres
from stenofarm.local.valkey import Valkey
from stenofarm.services import paths
from stenofarm.settings import Settings


@dataclass(frozen=True)
class Services:
    children: list[Child]
    # How to reach them, by the names of `Settings`.
    settings: dict[str, str]
    # Unless the settings name another.
    store: Garage | None


@contextmanager
def run_services(home: Home, settings: Settings) -> Iterator[Services]:
    garage = Garage(home)
    services = (garage, Valkey(home), Postgres(home))
    needed = [service for service in services if _is_ours_to_run(service, home, settings)]
    children: list[Child] = []
    try:
        if needed:
            folder = programs.install(paths.cache_dir(settings))
            for service in needed:
                children.append(service.start(folder))
            for service, child in zip(needed, children, strict=True):
                service.wait_ready(folder, child)
        found = (service.settings(home.endpoint(service.name)) for service in needed)
        ways_in = {name: value for each in found for name, value in each.items()}
        yield Services(children, ways_in, garage if garage in needed else None)
    finally:
        stop_all(children)


def _is_ours_to_run(service: Garage | Valkey | Postgres, home: Home, settings: Settings) -> bool:
    """A shell that has loaded any `env` of this folder still means this folder's services."""
    endpoints = home.identity.endpoints.get(service.name, [])
    ours = [service.settings(endpoint)[service.setting] for endpoint in endpoints]
    return getattr(settings, service.setting) in (None, *ours)
