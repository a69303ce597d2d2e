"""Whatever infra/ asks of stenofarm exists."""

import json
import re

import pytest
import typer.main

from stenofarm.cli.main import app
from stenofarm.settings import Settings, variable


@pytest.fixture
def text(infra):
    files = [p for p in infra.rglob("*") if p.is_file() and p.suffix in ("", ".yaml")]
    return "".join(path.read_text() for path in files if path.name != ".env")


@pytest.fixture
def source(infra):
    return "".join(path.read_text() for path in (infra.parent / "stenofarm").rglob("*.py"))


def test_commands_and_flags(infra, services, pods):
    dockerfile = (infra / "images/Dockerfile").read_text()
    commands = [
        *map(json.loads, re.findall(r"^CMD (.*)", dockerfile, re.M)),
        *(each["command"] for each in services.values() if "target" in each.get("build", {})),
        *(container["args"] for pod in pods.values() for container in pod["containers"]),
    ]
    assert {name for name, *_ in commands} == {"migrate", "api", "dispatcher", "worker"}
    known = typer.main.get_command(app).commands
    for name, *arguments in commands:
        known[name].make_context(name, arguments)


def test_variables(text):
    used = set(re.findall(r"STENOFARM_\w+", text))
    assert used
    assert used - set(map(variable, Settings.model_fields)) == set()


def test_routes(text, source):
    routes = set(re.findall(r"(?:path: |:8300)(/[a-z]+)\b(?!/)", text))
    assert "/readyz" in routes
    assert {route for route in routes if f'.get("{route}"' not in source} == set()
