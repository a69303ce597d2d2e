"""`LiveSocket`: runs a stream for a WebSocket, whatever protocol that speaks."""

import asyncio
import json
import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from fastapi import WebSocket, WebSocketDisconnect, status
from redis.asyncio import Redis
from starlette.concurrency import run_in_threadpool

from stenofarm.api.aio import run_query
from stenofarm.api.auth import Account
from stenofarm.api.errors import to_farm_error
from stenofarm.api.jobs.submit import JobSubmitter
from stenofarm.api.live.buffer import Command, ReplayBuffer
from stenofarm.api.live.relay import Relay, no_capacity
from stenofarm.api.live.slots import LiveSlotClaim
from stenofarm.api.live.utterances import FinalCollector
from stenofarm.errors import FarmError
from stenofarm.farm import Farm
from stenofarm.hardware.devices import UNPINNED
from stenofarm.models import fleet, quotas
from stenofarm.models.views import message_for_tenant
from stenofarm.schemas.request import LiveOptions, parse_request, validate_options
from stenofarm.services import live_protocol
from stenofarm.services.live_protocol import Configure, Message
from stenofarm.services.outages import unavailable_service
from stenofarm.timebase import to_seconds

logger = logging.getLogger(__name__)

# Uvicorn logs each WebSocket's URL, even without its access log. Ours hold tickets and context.
logging.getLogger("uvicorn.error").addFilter(lambda record: '"WebSocket ' not in str(record.msg))

_JOB_OPTIONS = (
    *("model", "language", "languages", "hotwords", "verbatim"),
    *("chinese_locale", "allow_fallback"),
)
_RESOLVED_JOB_OPTIONS = _JOB_OPTIONS[1:]
# RFC 6455, section 5.5.
_MAX_REASON_BYTES = 123
_FIXED_OPTIONS = ("sample_rate", "encoding", "channels", "speech_events")
# The farm chooses a model by these. Where several have changed, the first is the likeliest cause.
_MODEL_DECIDERS = ("context", "language", "languages", "verbatim", "hotwords")


class LiveSocket(ABC):
    """One client's stream. A subclass translates between its protocol and /v1/live's.

    It accepts the WebSocket, and calls `serve`. From then on `receive` and `send` are called from
    two tasks at once. Options and messages are those of docs/guides/live.md.
    """

    # For a protocol that has no keep-alives, and whose clients fall silent between turns.
    min_idle_seconds: float = 0
    # Whether `send` gets no `final`, but `finals` in each `utterance_end`. Set `speech_events` too.
    collects_finals = False
    # What the protocol calls the option `context`, for errors.
    context_name = "prompt"

    def __init__(self, socket: WebSocket, caller: Account) -> None:
        self.socket, self.caller = socket, caller
        self.farm: Farm = socket.app.state.farm
        self.idle_seconds = max(self.farm.settings.live_idle_seconds, self.min_idle_seconds)
        # Once the stream has begun.
        self.options: LiveOptions | None = None
        # Once it has ended: the seconds that were transcribed, if that is all that the API took.
        self.duration: float | None = None
        # The stream takes these before it next calls `receive`.
        self.queued: deque[Command] = deque()
        self._collector = FinalCollector()
        # The option `model` as the client gave it when the stream began.
        self._asked_model: object = None

    @abstractmethod
    async def begin(self) -> LiveOptions:
        """Return the stream's options, from `resolve`. It may first talk with the client."""

    @abstractmethod
    async def receive(self) -> Command:
        """Return the client's next command. A `FarmError` ends the stream after its audio."""

    @abstractmethod
    async def send(self, message: Message) -> None:
        """Pass on a message of any type but `done` and `error`."""

    @abstractmethod
    async def finish(self, error: FarmError | None) -> None:
        """Tell the client how the stream has ended, and close the socket."""

    async def serve(self) -> None:
        with suppress(WebSocketDisconnect):
            try:
                self.options = await self.begin()
                error = await self._transcribe(self.options)
            except Exception as cause:
                if not (isinstance(cause, FarmError) or unavailable_service(cause)):
                    raise
                error = to_farm_error(cause)
                message = message_for_tenant(self.caller.tenant, error.code, error.message)
                error = FarmError(error.code, message)
            await self.finish(error)

    async def resolve(self, fields: Mapping[str, object]) -> LiveOptions:
        """Validate options, and choose the model as for a job."""
        if self.options is None:
            self._asked_model = fields.get("model") or None
        try:
            return await run_in_threadpool(resolve_options, self.farm, self.caller, fields)
        except FarmError as error:
            message = error.message.replace("prompt:", f"{self.context_name}:")
            raise FarmError(error.code, message) from None

    async def configure(self, fields: Mapping[str, object]) -> Configure:
        """Return the command that replaces all of a running stream's options with these."""
        old, new = self.options, await self.resolve(fields)
        assert old
        if new.model != old.model and (fields.get("model") or None) == self._asked_model:
            new = await self._keep_model(old, new, fields)
        for name in (*_FIXED_OPTIONS, "model"):
            if getattr(old, name) != getattr(new, name):
                raise FarmError(
                    "invalid_option",
                    f"{name}: that would change it from {getattr(old, name)} to "
                    f"{getattr(new, name)}, and it is fixed once a stream has begun. Open another.",
                )
        self.options = new
        return Configure(new.model_dump())

    async def receive_early(self) -> Command:
        """Call `receive` from `begin`, with the idle timeout that a running stream has."""
        try:
            async with asyncio.timeout(self.idle_seconds):
                return await self.receive()
        except TimeoutError:
            message = f"No audio came for {self.idle_seconds:g} s. Connect again to send some."
            raise FarmError("idle", message) from None

    async def next_frame(self) -> bytes | dict[str, Any] | None:
        """Return a binary frame, or a text frame's JSON object. For other text, return None."""
        frame = await self.socket.receive()
        if frame["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        if (audio := frame.get("bytes")) is not None:
            return bytes(audio)
        try:
            value = json.loads(frame["text"])
        except (ValueError, RecursionError):
            return None
        return value if isinstance(value, dict) else None

    async def send_json(self, message: Mapping[str, Any]) -> None:
        """Send with a timeout, so that a client that does not read cannot keep the slot."""
        # An error may quote text that is not valid Unicode.
        text = json.dumps(message, separators=(",", ":"), ensure_ascii=False)
        try:
            async with asyncio.timeout(self.farm.settings.live_idle_seconds):
                await self.socket.send_text(text.encode(errors="replace").decode())
        except TimeoutError:
            raise WebSocketDisconnect from None

    async def close(self, code: int, reason: str) -> None:
        """Close the socket, with as much of the reason as a close frame holds."""
        cut = reason.encode(errors="replace")[:_MAX_REASON_BYTES]
        await self.socket.close(code, cut.decode(errors="ignore"))

    async def _keep_model(
        self, old: LiveOptions, new: LiveOptions, fields: Mapping[str, object]
    ) -> LiveOptions:
        """Return options on the running model, where the farm would now choose another for them."""
        cause = next((n for n in _MODEL_DECIDERS if getattr(old, n) != getattr(new, n)), None)
        if cause is None:
            return new.model_copy(update={"model": old.model, "allow_fallback": old.allow_fallback})
        # A model that may fall back was passed over because it does not suit the new options.
        if not old.allow_fallback:
            with suppress(FarmError):
                return await self.resolve({**fields, "model": old.model})
        raise FarmError(
            "invalid_option",
            f"{self.context_name if cause == 'context' else cause}: that needs {new.model}, and "
            f"this stream's model is fixed at {old.model}. Open another that starts with it.",
        )

    async def _take_command(self) -> Command:
        return self.queued.popleft() if self.queued else await self.receive()

    async def _pass_on(self, message: Message) -> None:
        if passed := self._collector.collect(message) if self.collects_finals else message:
            await self.send(passed)

    async def _transcribe(self, options: LiveOptions) -> FarmError | None:
        """Return when all that the API took is transcribed, with the reason if it took no more."""
        farm, model = self.farm, options.model or ""
        host, buffer = await _host_model(farm, model), ReplayBuffer(options)
        claim = LiveSlotClaim(farm, self.caller, host, model, buffer)
        async with Redis.from_url(
            farm.settings.require("broker_url"), **live_protocol.REDIS_OPTIONS
        ) as broker:
            relay = Relay(self._pass_on, broker, host, buffer)

            async def listen() -> None:
                await buffer.fill(self._take_command, self.idle_seconds)
                # Until the client disconnects.
                while True:
                    await self.next_frame()

            async def transcribe() -> None:
                await relay.run(await claim.take_slot(relay))

            tasks = [*map(asyncio.create_task, (listen(), claim.keep_renewed(), transcribe()))]
            try:
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                first = next(task for task in tasks if task.done())
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
                await run_in_threadpool(_record_end, farm, self.caller, claim, buffer.closed)
        first.result()
        self.duration = to_seconds(buffer.closed)
        return buffer.error


def close_code(error: FarmError, otherwise: int = status.WS_1008_POLICY_VIOLATION) -> int:
    """Return "try again later" if it is worth connecting again."""
    return status.WS_1013_TRY_AGAIN_LATER if error.retryable else otherwise


def resolve_options(farm: Farm, caller: Account, fields: Mapping[str, object]) -> LiveOptions:
    """Validate a stream's options. Those that jobs also have are validated as a job's."""
    given = dict(fields)
    of_job = {name: given.pop(name) for name in _JOB_OPTIONS if name in given}
    request = parse_request({**of_job, "prompt": given.pop("context", None)})
    resolved = JobSubmitter(farm, caller).resolve(request, is_live=True)
    shared = {name: getattr(resolved.options, name) for name in _RESOLVED_JOB_OPTIONS}
    chosen = {"model": resolved.model, "context": request.prompt}
    return validate_options(LiveOptions, given | shared | chosen)


async def _host_model(farm: Farm, model: str) -> str:
    """Return the model whose workers' slots take the stream: its own, or one that falls back."""
    workers = await run_query(farm, fleet.model_workers)
    ready = [worker for worker in workers if worker.state == "ready"]
    # A stream cannot wait for a worker that is loading.
    if serving := fleet.serving(ready, model, UNPINNED) or fleet.serving(workers, model, UNPINNED):
        return serving[0].model
    raise no_capacity(model)


def _record_end(farm: Farm, caller: Account, claim: LiveSlotClaim, samples: int) -> None:
    try:
        with farm.database.transaction() as session:
            claim.release(session)
            quotas.add_usage(session, caller.tenant, samples, jobs=0)
    except Exception as error:
        if not unavailable_service(error):
            raise
        logger.warning("A live stream's usage is not counted", extra={"tenant": caller.tenant})
