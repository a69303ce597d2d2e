"""Limits on what a request holds: its query parameters, and its body's size and idle time."""

import asyncio
import time
from fnmatch import fnmatchcase
from typing import get_origin

from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stenofarm.errors import FarmError, error_kind, suggest_name
from stenofarm.models.dialects import all_dialects

MAX_BODY_BYTES = 64 * 2**10
# A parameter that a route's `openapi_extra` names `prefix.KEY` stands for any key after the dot.
ANY_KEY = ".KEY"
# In the `openapi_extra` of a route that refuses unknown query parameters by rules of its own.
CHECKS_OWN_QUERY = "x-checks-own-query"
# A body that brings less than this in the idle time has stalled. By default that is 1 kbit/s.
PROGRESS_BYTES = 4 * 2**10


class BodyError(HTTPException):
    """An `HTTPException`, since FastAPI reports any other from `receive` as a parse error."""

    def __init__(self, code: str, message: str, **headers: str) -> None:
        super().__init__(error_kind(code).status or 400, message, headers)
        self.code, self.message = code, message


def has_body(scope: Scope) -> bool:
    headers = Headers(scope=scope)
    return "transfer-encoding" in headers or headers.get("content-length", "0") != "0"


class BodyLimitMiddleware:
    """Limits a body's size and idle time. FastAPI reads a JSON body before it authenticates."""

    def __init__(self, app: ASGIApp, idle_seconds: float) -> None:
        self._app, self._idle_seconds = app, idle_seconds
        self._large = {path for each in all_dialects() for path in each.large_body_paths}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and has_body(scope):
            may_be_large = any(fnmatchcase(scope["path"], path) for path in self._large)
            receive = _LimitedBody(receive, self._idle_seconds, may_be_large).receive
        await self._app(scope, receive, send)


class _LimitedBody:
    """Wraps `receive`. Only time spent waiting for the client counts as idle."""

    def __init__(self, receive: Receive, idle_seconds: float, may_be_large: bool) -> None:
        self._receive, self._idle_seconds, self._may_be_large = receive, idle_seconds, may_be_large
        self._seconds_left = idle_seconds
        self._size = self._size_at_progress = 0
        self._is_complete = False

    async def receive(self) -> Message:
        if self._is_complete:
            return await self._receive()
        start = time.monotonic()
        try:
            async with asyncio.timeout(self._seconds_left):
                message = await self._receive()
        except TimeoutError:
            detail = (
                f"The body stalled for {self._idle_seconds:g} s (STENOFARM_REQUEST_IDLE_SECONDS), "
                "and nothing of it was kept. Send it again."
            )
            raise BodyError("request_timeout", detail, Connection="close") from None
        self._seconds_left -= time.monotonic() - start
        self._size += len(message.get("body", b""))
        self._is_complete = not message.get("more_body")
        if self._size >= self._size_at_progress + PROGRESS_BYTES:
            self._seconds_left, self._size_at_progress = self._idle_seconds, self._size
        if self._size > MAX_BODY_BYTES and not self._may_be_large:
            detail = (
                f"The body is over {MAX_BODY_BYTES} bytes. This route takes only a little JSON."
            )
            raise BodyError("too_large", detail)
        return message


async def reject_unknown_query_parameters(request: HTTPConnection) -> None:
    """Reject query parameters that the route would ignore.

    A filter that is ignored lists every job, and a script may go on to delete them.
    """
    route, query = request.scope["route"], request.query_params
    # A WebSocket checks its own once it is open: a browser cannot read a refused handshake.
    if not query or not isinstance(route, APIRoute):
        return
    if CHECKS_OWN_QUERY in (route.openapi_extra or {}):
        return
    declared = _declared_query_parameters(route.dependant)
    documented = (route.openapi_extra or {}).get("parameters", ())
    declared |= {each["name"]: str for each in documented if each["name"].endswith(ANY_KEY)}
    for name in query:
        prefix, _, key = name.partition(".")
        if (kind := declared.get(prefix + ANY_KEY if key else name)) is None:
            raise _unknown_parameter_error(name, list(declared), request, route)
        if len(set(query.getlist(name))) > 1 and get_origin(kind) not in (list, tuple):
            raise FarmError("invalid_parameter", f"{name[:100]}: it takes one value. Give it once.")


def _declared_query_parameters(dependant: Dependant) -> dict[str, object]:
    """Return the type of each query parameter of a route and its dependencies, by name."""
    declared: dict[str, object] = {}
    for field in dependant.query_params:
        kind = field.field_info.annotation
        if get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel):
            declared |= {name: each.annotation for name, each in kind.model_fields.items()}
        else:
            declared[field.alias] = kind
    for dependency in dependant.dependencies:
        declared |= _declared_query_parameters(dependency)
    return declared


def _unknown_parameter_error(
    name: str, known: list[str], request: HTTPConnection, route: APIRoute
) -> FarmError:
    if name == "ticket" and "authorization" not in request.headers:
        message = "A ticket opens only a recording or /v1/live. Send a key to this route."
        return FarmError("unauthorized", message)
    bodies = (route.openapi_extra or {}).get("requestBody", {}).get("content")
    # A body that may be a bare recording holds no options.
    if route.body_field or (bodies and "application/octet-stream" not in bodies):
        return FarmError("unknown_option", f"Give {name[:100]!r} in the body, not in the URL.")
    hint = suggest_name(name, known, "It takes")
    message = f"This route has no query parameter {name[:100]!r}. {hint}"
    return FarmError("invalid_parameter", message)
