"""The WebSocket route: authenticates a stream, parses its options, and reports how it ended."""

import asyncio
import logging
from contextlib import suppress

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from fastapi.security.utils import get_authorization_scheme_param
from redis.asyncio import Redis
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams

from stenofarm.api.auth import (
    LIVE_TICKET_SUBJECT,
    Account,
    authenticate,
    authenticate_ticket,
    requires_scope,
)
from stenofarm.api.errors import to_farm_error
from stenofarm.api.jobs.submit import JobSubmitter
from stenofarm.api.live.relay import Relay, ReplayBuffer, no_capacity
from stenofarm.api.live.slots import LiveSlotClaim
from stenofarm.errors import FarmError, error_kind
from stenofarm.farm import Farm
from stenofarm.hardware.devices import UNPINNED
from stenofarm.models import fleet, quotas
from stenofarm.models.views import message_for_tenant
from stenofarm.schemas.request import JobRequest, LiveOptions, parse_request, validate_options
from stenofarm.services import live_protocol
from stenofarm.services.outages import unavailable_service
from stenofarm.timebase import to_seconds

logger = logging.getLogger(__name__)

# Uvicorn logs each WebSocket's URL, even without its access log. Ours hold tickets and context.
logging.getLogger("uvicorn.error").addFilter(lambda record: '"WebSocket ' not in str(record.msg))

router = APIRouter()

_CLOSE_REFUSED, _CLOSE_TRY_LATER = 1008, 1013
_JOB_OPTIONS = (
    *("model", "language", "languages", "hotwords", "verbatim"),
    *("chinese_locale", "allow_fallback"),
)
_RESOLVED_JOB_OPTIONS = _JOB_OPTIONS[1:]


@router.websocket("/v1/live")
@requires_scope("submit")
async def live(socket: WebSocket) -> None:
    farm: Farm = socket.app.state.farm
    caller = await run_in_threadpool(_authenticate, socket)
    # A browser cannot read why a handshake was refused, so all else is said in a message.
    await socket.accept()
    with suppress(WebSocketDisconnect):
        try:
            options = await run_in_threadpool(_options, farm, caller, socket)
            host = await run_in_threadpool(_host_model, farm, options.model or "")
            await _run(farm, caller, socket, options, host)
        except Exception as cause:
            if not (isinstance(cause, FarmError) or unavailable_service(cause)):
                raise
            error = to_farm_error(cause)
            message = message_for_tenant(caller.tenant, error.code, error.message)
            await _fail(socket, error.code, message)


def _authenticate(socket: WebSocket) -> Account:
    if ticket := socket.query_params.get("ticket"):
        return authenticate_ticket(socket, ticket, LIVE_TICKET_SUBJECT)
    scheme, key = get_authorization_scheme_param(socket.headers.get("authorization"))
    if scheme.lower() != "bearer":
        message = "Send a key in the header Authorization: Bearer KEY, or a ticket in the URL."
        raise FarmError("unauthorized", message)
    return authenticate(socket, key)


def _options(farm: Farm, caller: Account, socket: WebSocket) -> LiveOptions:
    given = _query_fields(socket.query_params)
    try:
        request = _pop_job_options(given)
        resolved = JobSubmitter(farm, caller).resolve(request, is_live=True)
    except FarmError as error:
        raise FarmError(error.code, error.message.replace("prompt:", "context:")) from None
    shared = {name: getattr(resolved.options, name) for name in _RESOLVED_JOB_OPTIONS}
    fields = {**given, **shared, "model": resolved.model, "context": request.prompt}
    return validate_options(LiveOptions, fields)


def _host_model(farm: Farm, model: str) -> str:
    """Return the model whose workers' slots take the stream: its own, or one that falls back."""
    with farm.database.transaction() as session:
        workers = fleet.model_workers(session)
    ready = [worker for worker in workers if worker.state == "ready"]
    # A stream cannot wait for a worker that is loading.
    if serving := fleet.serving(ready, model, UNPINNED) or fleet.serving(workers, model, UNPINNED):
        return serving[0].model
    raise no_capacity(model)


def _query_fields(query: QueryParams) -> dict[str, object]:
    given: dict[str, object] = {}
    for name in query:
        values = list(filter(None, query.getlist(name)))
        if values and name != "ticket":
            given[name] = values if len(values) > 1 else values[0]
    return given


def _pop_job_options(given: dict[str, object]) -> JobRequest:
    """Remove from `given` the options that jobs also have, and validate them as a job's."""
    fields = {name: given.pop(name) for name in _JOB_OPTIONS if name in given}
    return parse_request({**fields, "prompt": given.pop("context", None)})


async def _run(
    farm: Farm, caller: Account, socket: WebSocket, options: LiveOptions, host: str
) -> None:
    buffer, idle_seconds = ReplayBuffer(options), farm.settings.live_idle_seconds
    claim = LiveSlotClaim(farm, caller, host, options.model or "", buffer)
    async with Redis.from_url(
        farm.settings.require("broker_url"), **live_protocol.REDIS_OPTIONS
    ) as broker:
        relay = Relay(socket, broker, host, options, buffer, idle_seconds)

        async def transcribe() -> None:
            await relay.run(await claim.take_slot(relay))

        receiving = asyncio.create_task(buffer.fill(socket, idle_seconds))
        tasks = [receiving, *map(asyncio.create_task, (claim.keep_renewed(), transcribe()))]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            first = next(task for task in tasks if task.done())
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await run_in_threadpool(_record_end, farm, caller, claim, buffer.closed)
    first.result()
    if first is receiving:
        return
    if error := buffer.error:
        await _fail(socket, error.code, error.message, duration=to_seconds(buffer.closed))
        return
    await socket.send_json({"type": "done", "duration": to_seconds(buffer.closed)})
    await socket.close()


def _record_end(farm: Farm, caller: Account, claim: LiveSlotClaim, samples: int) -> None:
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
