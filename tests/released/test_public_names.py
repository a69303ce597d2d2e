"""The names in public_names.toml still exist: removing or renaming one fails, and adding passes.

No service is needed. Only a running farm shows its metrics and live options, so test_format_1.py
checks those on the farm that it has anyway.
"""

import ast
import importlib.util
import inspect
import json
import pkgutil
import re
import runpy
import sys
import tomllib
from contextlib import closing, redirect_stderr, redirect_stdout, suppress
from functools import cache
from io import BytesIO, StringIO
from pathlib import Path
from unittest.mock import patch
from urllib.parse import parse_qs, urlsplit

import pytest
from starlette.routing import Match

import stenofarm
from stenofarm.api.app import create_app
from stenofarm.client import Client, StenofarmError
from stenofarm.farm import Farm
from stenofarm.settings import Settings
from tests.support.farm import MockWebServer

PINNED = tomllib.loads(Path(__file__).with_name("public_names.toml").read_text())


def missing_settings(names):
    prefix = Settings.model_config["env_prefix"]
    fields = {f"{prefix}{field}".upper() for field in Settings.model_fields}
    # It is read where the engine is loaded, and is no field.
    fields |= {"STENOFARM_KERNELS"} & string_constants()
    return [name for name in names if f"STENOFARM_{name}" not in fields]


def missing_programs(modules):
    return [module for module in modules if not importlib.util.find_spec(module)]


def missing_hidden_routes(routes):
    def is_served(method, path):
        kind = "websocket" if method == "WEBSOCKET" else "http"
        scope = {"type": kind, "method": method, "path": path}
        return any(route.matches(scope)[0] == Match.FULL for route in build_app().routes)

    return [route for route in routes if not is_served(*route.split())]


def missing_routes(routes):
    def parameters(route):
        operation = find_operation(route)
        return operation and {each["name"] for each in operation.get("parameters", [])}

    return missing_members(routes, parameters)


def missing_request_fields(routes):
    return missing_members(routes, lambda route: field_names(find_operation(route)["requestBody"]))


def missing_job_options(options):
    """Watch what the client sends, as a signature with **options would accept any name."""
    bodies = find_operation("POST /v1/jobs")["requestBody"]["content"]
    kinds = "application/json", "multipart/form-data"
    in_api = set.intersection(*(field_names(bodies[kind]) for kind in kinds))
    sent = set()
    with closing(MockWebServer()) as web, Client(web.url, "key") as client:
        web.refusals = len(options)
        for name, value in options.items():
            web.posts.clear()
            with suppress(StenofarmError, TypeError):
                client.submit(f"{web.url}/talk.wav", **{name: value})
            sent |= {name for _, body in web.posts if json.loads(body).get(name) is not None}
    return [name for name in options if name not in sent & in_api]


def missing_cue_limits(limits):
    with closing(MockWebServer()) as web, Client(web.url, "key") as client:
        for name, value in limits.items():
            with suppress(StenofarmError, TypeError):
                client.export("job_1", "srt", **{name: value})
            with suppress(StenofarmError, TypeError):
                client.download("job_1", "srt", BytesIO(), **{name: value})
    sent = [name for path in web.gets for name in parse_qs(urlsplit(path).query)]
    in_api = {each["name"] for each in find_operation("GET /v1/jobs/{}/transcript")["parameters"]}
    return [name for name in limits if sent.count(name) != 2 or name not in in_api]


def missing_commands(commands):
    """An unknown command or flag is refused before --help acts, and nothing is run after it."""
    refusals = []
    for command, flags in commands.items():
        # A flag that takes no value leaves its word as an argument.
        argv = [*command.split(), "--help", *(word for flag in flags for word in (flag, "1"))]
        output = StringIO()
        with (
            patch.object(sys, "argv", argv),
            redirect_stdout(output),
            redirect_stderr(output),
            pytest.raises(SystemExit) as ending,
        ):
            runpy.run_module("stenofarm", run_name="__main__")
        if ending.value.code:
            refusals.append(output.getvalue())
    return refusals


def missing_codes(groups):
    return [code for codes in groups.values() for code in codes if code not in string_constants()]


def missing_python_parameters(functions):
    missing = []
    for name, pinned in functions.items():
        parameters = dict(inspect.signature(pkgutil.resolve_name(name)).parameters)
        parameters.pop("self", None)
        positional = [key for key, each in parameters.items() if each.kind < each.VAR_POSITIONAL]
        count = [*pinned, "*"].index("*")
        if positional[:count] != pinned[:count] or set(pinned) - {"*", *parameters}:
            missing.append(f"{name}({', '.join(pinned)})")
    return missing


def missing_python_attributes(owners):
    def attributes(name):
        owner = pkgutil.resolve_name(name)
        classes = getattr(owner, "__mro__", ())
        return {
            *dir(owner),
            *(field for each in classes for field in inspect.get_annotations(each)),
        }

    return missing_members(owners, attributes)


# For each table: its check, and entries that the check must each report.
CHECKS = {
    "settings": (missing_settings, [["NO_SUCH"]]),
    "programs": (missing_programs, [["benchmarks.no_such"]]),
    "hidden_routes": (missing_hidden_routes, [["WEBSOCKET /v1/jobs"], ["PUT /healthz"]]),
    "routes": (missing_routes, [{"PUT /v1/jobs": []}, {"GET /v1/jobs": ["no_such"]}]),
    "request_fields": (missing_request_fields, [{"POST /v1/uploads": ["no_such"]}]),
    "job_options": (missing_job_options, [{"no_such": 1}, {"filename": "talk.wav"}]),
    "cue_limits": (missing_cue_limits, [{"no_such": 1}]),
    "commands": (missing_commands, [{"stenofarm jobs no-such": []}, {"stenofarm up": ["--dat"]}]),
    "codes": (missing_codes, [{"jobs": ["no_such"]}, {"jobs": ["cleanup_failed"]}]),
    "python_parameters": (
        missing_python_parameters,
        [
            {"stenofarm.client.Client": ["api_key", "url"]},
            {"stenofarm.client.Client.export": ["job_id", "*", "no_such"]},
        ],
    ),
    "python_attributes": (missing_python_attributes, [{"stenofarm.client.Job": ["no_such"]}]),
}


@pytest.mark.parametrize("table", sorted(PINNED.keys() - {"metrics", "live_options"}))
def test_the_documented_names_exist(table):
    find_missing, _ = CHECKS[table]
    assert find_missing(PINNED[table]) == []


@pytest.mark.parametrize("table", CHECKS)
def test_a_name_that_does_not_exist_is_reported(table):
    find_missing, mistakes = CHECKS[table]
    assert [len(find_missing(mistake)) for mistake in mistakes] == [1] * len(mistakes)


def test_the_clients_error_has_its_documented_attributes():
    with (
        closing(MockWebServer()) as web,
        Client(web.url, "key") as client,
        pytest.raises(StenofarmError) as raised,
    ):
        client.job("job_1")
    assert {"code", "message", "status", "retry_after"} <= set(dir(raised.value))


def missing_members(pinned, find_members):
    """List the owners for which `find_members` returns None, and the members that others lack."""
    missing = []
    for owner, names in pinned.items():
        if (members := find_members(owner)) is None:
            missing.append(owner)
        else:
            missing += [f"{owner}: {name}" for name in names if name not in members]
    return missing


@cache
def build_app():
    """The app connects to nothing until it serves a request."""
    unused = {"s3_access_key": "unused", "s3_secret_key": "unused", "s3_region": "unused"}
    return create_app(Farm(Settings(database_url="postgresql:///unused", **unused)))


def find_operation(route):
    """Return a route's entry in the OpenAPI document, whatever its path's parameters are called."""
    method, path = re.sub(r"\{\w*\}", "{}", route).split()
    paths = build_app().openapi()["paths"]
    methods = {re.sub(r"\{\w*\}", "{}", name): each for name, each in paths.items()}
    return methods.get(path, {}).get(method.lower())


def field_names(node):
    """Return the names of the fields in a part of the OpenAPI document, nested ones included."""
    if isinstance(node, list):
        return set().union(*map(field_names, node))
    if not isinstance(node, dict):
        return set()
    if "$ref" in node:
        schemas = build_app().openapi()["components"]["schemas"]
        return field_names(schemas.get(node["$ref"].rpartition("/")[2]))
    return {*node.get("properties", ()), *field_names(list(node.values()))}


@cache
def string_constants():
    sources = Path(stenofarm.__file__).parent.rglob("*.py")
    nodes = (node for path in sources for node in ast.walk(ast.parse(path.read_bytes())))
    return {node.value for node in nodes if isinstance(node, ast.Constant)}
