"""Admits a stream, and tells the client how it has ended."""

import asyncio
import logging
from contextlib import suppress

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from fastapi.security.utils import get_authorization_scheme_param
from pydantic import ValidationError
from redis.asyncio import Redis
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams

from stenofarm import streams
from stenofarm.api.access import Account, admit, admit_by_ticket
from stenofarm.api.admission import Admission
from stenofarm.api.live.held import HeldAudio
from stenofarm.api.live.relay import Relay, no_capacity
from stenofarm.api.options import JobRequest, parse_request
from stenofarm.api.problems import describe
from stenofarm.api.tickets import LIVE
from stenofarm.catalog import UNPINNED
from stenofarm.errors import PermanentError
from stenofarm.farm import Farm
from stenofarm.models import fleet, usage
from stenofarm.outages import outage
from stenofarm.schemas import LiveOptions
from stenofarm.timebase import to_seconds

logger = logging.getLogger(__name__)

# Uvicorn logs each WebSocket's URL, even without its access log. Ours hold tickets and context.
logging.getLogger("uvicorn.error").addFilter(lambda record: '"WebSocket ' not in str(record.msg))

router = APIRouter()

_CLOSE_REFUSED, _CLOSE_TRY_LATER = 1008, 1013
_WORTH_RETRYING = ("no_capacity", "unavailable", "worker_lost")
_AS_FOR_JOBS = ("model", "language", "languages", "hotwords", "verbatim", "chinese_locale")
_RESOLVED_AS_FOR_JOBS = _AS_FOR_JOBS[1:]


@router.websocket("/v1/live")
async def live(socket: WebSocket) -> None:
    farm: Farm = socket.app.state.farm
    caller = await run_in_threadpool(_admit, farm, socket)
    # A browser cannot read why a handshake was refused, so all else is said in a message.
    await socket.accept()
    with suppress(WebSocketDisconnect):
        try:
            options = await run_in_threadpool(_options, farm, caller, socket)
            await _run(farm, caller, socket, options)
        except PermanentError as error:
            await _fail(socket, error.code, error.message)
        except Exception as error:
            if not (missing := outage(error)):
                raise
            await _fail(
                socket, "unavailable", f"The farm cannot reach {missing}. Try again shortly."
            )


def _admit(farm: Farm, socket: WebSocket) -> Account:
    if ticket := socket.query_params.get("ticket"):
        return admit_by_ticket(farm, ticket, LIVE)
    scheme, key = get_authorization_scheme_param(socket.headers.get("authorization"))
    if scheme.lower() != "bearer":
        message = "Send a key in the header Authorization: Bearer KEY, or a ticket in the URL."
        raise PermanentError("unauthorized", message)
    return admit(farm, key)


def _options(farm: Farm, caller: Account, socket: WebSocket) -> LiveOptions:
    given = _given(socket.query_params)
    request = _as_for_a_job(given)
    resolved = Admission(farm, caller, None).resolve(request, is_live=True)
    shared = {name: resolved.options.get(name) for name in _RESOLVED_AS_FOR_JOBS}
    try:
        options = LiveOptions.model_validate(
            {**given, **shared, "model": resolved.model, "context": request.prompt}
        )
    except ValidationError as error:
        raise PermanentError("invalid_option", describe(error.errors())) from None
    with farm.database.transaction() as session:
        if not fleet.serving(fleet.alive(session), resolved.model, UNPINNED):
            raise no_capacity(resolved.model)
    return options


def _given(query: QueryParams) -> dict[str, object]:
    given: dict[str, object] = {}
    for name in query:
        values = list(filter(None, query.getlist(name)))
        if values and name != "ticket":
            given[name] = values if len(values) > 1 else values[0]
    return given


def _as_for_a_job(given: dict[str, object]) -> JobRequest:
    """Take these out of `given`, and check them as a job's are."""
    fields = {name: given.pop(name) for name in _AS_FOR_JOBS if name in given}
    try:
        return parse_request({**fields, "prompt": given.pop("context", None)})
    except PermanentError as error:
        raise PermanentError(error.code, error.message.replace("prompt:", "context:")) from None


async def _run(farm: Farm, caller: Account, socket: WebSocket, options: LiveOptions) -> None:
    held, idle_seconds = HeldAudio(options), farm.settings.live_idle_seconds
    async with Redis.from_url(farm.settings.require("broker_url"), **streams.CONNECTION) as broker:
        listening = asyncio.create_task(held.fill(socket, idle_seconds))
        relaying = asyncio.create_task(Relay(socket, broker, options, held, idle_seconds).run())
        try:
            await asyncio.wait([listening, relaying], return_when=asyncio.FIRST_COMPLETED)
            first = listening if listening.done() else relaying
        finally:
            listening.cancel()
            relaying.cancel()
            await asyncio.gather(listening, relaying, return_exceptions=True)
            await run_in_threadpool(_count, farm, caller, held.closed)
    first.result()
    if first is listening:
        return
    if held.fault:
        raise held.fault
    await socket.send_json({"type": "done", "duration": to_seconds(held.closed)})
    await socket.close()


def _count(farm: Farm, caller: Account, samples: int) -> None:
    try:
        with farm.database.transaction() as session:
            usage.add(session, caller.tenant, samples, jobs=0)
    except Exception as error:
        if not outage(error):
            raise
        logger.warning("A live stream's usage is not counted", extra={"tenant": caller.tenant})


async def _fail(socket: WebSocket, code: str, message: str) -> None:
    await socket.send_json(streams.error_message(code, message))
    await socket.close(_CLOSE_TRY_LATER if code in _WORTH_RETRYING else _CLOSE_REFUSED)
