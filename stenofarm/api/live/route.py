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

from stenofarm.api.auth import Account, admit, admit_by_ticket
from stenofarm.api.jobs.submit import Admission
from stenofarm.api.live.relay import HeldAudio, Relay, no_capacity
from stenofarm.api.live.slots import Claim
from stenofarm.api.routes.account import LIVE
from stenofarm.errors import FarmError, describe_validation_errors, error_kind
from stenofarm.farm import Farm
from stenofarm.hardware.devices import UNPINNED
from stenofarm.models import fleet, quotas
from stenofarm.models.views import message_for_tenant
from stenofarm.schemas.request import JobRequest, LiveOptions, parse_request
from stenofarm.services import live_protocol
from stenofarm.services.outages import unavailable_service
from stenofarm.timebase import to_seconds

logger = logging.getLogger(__name__)

# Uvicorn logs each WebSocket's URL, even without its access log. Ours hold tickets and context.
logging.getLogger("uvicorn.error").addFilter(lambda record: '"WebSocket ' not in str(record.msg))

router = APIRouter()

_CLOSE_REFUSED, _CLOSE_TRY_LATER = 1008, 1013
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
        except FarmError as error:
            await _fail(
                socket, error.code, message_for_tenant(caller.tenant, error.code, error.message)
            )
        except Exception as error:
            if not (missing := unavailable_service(error)):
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
        raise FarmError("unauthorized", message)
    return admit(farm, key)


def _options(farm: Farm, caller: Account, socket: WebSocket) -> LiveOptions:
    given = _given(socket.query_params)
    request = _as_for_a_job(given)
    resolved = Admission(farm, caller, None).resolve(request, is_live=True)
    shared = {name: getattr(resolved.options, name) for name in _RESOLVED_AS_FOR_JOBS}
    try:
        options = LiveOptions.model_validate(
            {**given, **shared, "model": resolved.model, "context": request.prompt}
        )
    except ValidationError as error:
        raise FarmError("invalid_option", describe_validation_errors(error.errors())) from None
    with farm.database.transaction() as session:
        if not fleet.serving(fleet.model_workers(session), resolved.model, UNPINNED):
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
    except FarmError as error:
        raise FarmError(error.code, error.message.replace("prompt:", "context:")) from None


async def _run(farm: Farm, caller: Account, socket: WebSocket, options: LiveOptions) -> None:
    held, idle_seconds = HeldAudio(options), farm.settings.live_idle_seconds
    claim = Claim(farm, caller, options.model or "", held)
    async with Redis.from_url(
        farm.settings.require("broker_url"), **live_protocol.REDIS_OPTIONS
    ) as broker:
        relay = Relay(socket, broker, options, held, idle_seconds)

        async def transcribe() -> None:
            await relay.run(await claim.take_slot(relay))

        listening = asyncio.create_task(held.fill(socket, idle_seconds))
        tasks = [listening, asyncio.create_task(claim.keep()), asyncio.create_task(transcribe())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            first = next(task for task in tasks if task.done())
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await run_in_threadpool(_settle, farm, caller, claim, held.closed)
    first.result()
    if first is listening:
        return
    if fault := held.fault:
        await _fail(socket, fault.code, fault.message, duration=to_seconds(held.closed))
        return
    await socket.send_json({"type": "done", "duration": to_seconds(held.closed)})
    await socket.close()


def _settle(farm: Farm, caller: Account, claim: Claim, samples: int) -> None:
    try:
        with farm.database.transaction() as session:
            claim.release(session)
            quotas.add_usage(session, caller.tenant, samples, jobs=0)
    except Exception as error:
        if not unavailable_service(error):
            raise
        logger.warning("A live stream's usage is not counted", extra={"tenant": caller.tenant})


async def _fail(socket: WebSocket, code: str, message: str, **more: float) -> None:
    await socket.send_json(live_protocol.error_message(code, message) | more)
    await socket.close(_CLOSE_TRY_LATER if error_kind(code).retryable else _CLOSE_REFUSED)
