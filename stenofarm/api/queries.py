"""Refuses the query parameters that a route would ignore.

A filter that is ignored lists every job, and a script may go on to delete them.
"""

from difflib import get_close_matches
from typing import get_origin

from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.requests import HTTPConnection

from stenofarm.errors import PermanentError


async def refuse_ignored_parameters(request: HTTPConnection) -> None:
    route, query = request.scope["route"], request.query_params
    # A WebSocket checks its own once it is open: a browser cannot read a refused handshake.
    if not query or not isinstance(route, APIRoute):
        return
    declared = _declared(route.dependant)
    for name in query:
        if name not in declared:
            raise _unknown(name, list(declared), request, route)
        if len(set(query.getlist(name))) > 1 and get_origin(declared[name]) not in (list, tuple):
            raise PermanentError("invalid_parameter", f"{name}: it takes one value. Give it once.")


def _declared(dependant: Dependant) -> dict[str, object]:
    """Give the type of each query parameter of a route and its dependencies, by name."""
    declared: dict[str, object] = {}
    for field in dependant.query_params:
        kind = field.field_info.annotation
        if get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel):
            declared |= {name: each.annotation for name, each in kind.model_fields.items()}
        else:
            declared[field.alias] = kind
    for dependency in dependant.dependencies:
        declared |= _declared(dependency)
    return declared


def _unknown(
    name: str, known: list[str], request: HTTPConnection, route: APIRoute
) -> PermanentError:
    if name == "ticket" and "authorization" not in request.headers:
        message = "A ticket opens only a recording or /v1/live. Send a key to this route."
        return PermanentError("unauthorized", message)
    if route.body_field or "requestBody" in (route.openapi_extra or {}):
        return PermanentError("unknown_option", f"Give {name[:100]!r} in the body, not in the URL.")
    if close := get_close_matches(name[:100], known, n=1):
        hint = f"Did you mean {close[0]}?"
    else:
        hint = f"It takes {', '.join(known) or 'none'}."
    message = f"This route has no query parameter {name[:100]!r}. {hint}"
    return PermanentError("invalid_parameter", message)
