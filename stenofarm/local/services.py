"""Starts the database, broker and object store that the settings do not name."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from stenofarm import places
from stenofarm.local import programs
from stenofarm.local.children import Child, stop_all
from stenofarm.local.garage import Garage
from stenofarm.local.home import Home
from stenofarm.local.postgres import Postgres
from stenofarm.local.valkey import Valkey
from stenofarm.settings import Settings


@dataclass(frozen=True)
class Services:
    children: list[Child]
    # How to reach them, by the names of `Settings`.
    settings: dict[str, str]


@contextmanager
def run_services(home: Home, settings: Settings) -> Iterator[Services]:
    services = (Garage(home), Valkey(home), Postgres(home))
    # A shell that has loaded this folder's own `env` still means this folder's services.
    needed = [
        service
        for service in services
        if getattr(settings, service.setting) in (None, service.settings()[service.setting])
    ]
    children: list[Child] = []
    try:
        if needed:
            folder = programs.install(places.cache_dir(settings))
            for service in needed:
                children.append(service.start(folder))
            for service, child in zip(needed, children, strict=True):
                service.wait_ready(folder, child)
        yield Services(
            children, {k: v for service in needed for k, v in service.settings().items()}
        )
    finally:
        stop_all(children)
