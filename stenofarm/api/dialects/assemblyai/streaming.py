"""AssemblyAI's streaming API: the WebSocket at /v3/ws, and the temporary tokens that open it."""

import asyncio
import re
import time
from contextlib import suppress
from typing import Annotated
from uuid import uuid4

from fastapi import APIRouter, Query, Response, WebSocket
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool

from stenofarm.api.auth import (
    LIVE_TICKET_SUBJECT,
    Account,
    FarmDep,
    authenticate_stream,
    authenticate_ticket,
    issue_live_ticket,
    requires_scope,
)
from stenofarm.api.dialects.assemblyai.routes import Caller
from stenofarm.api.dialects.assemblyai.stream_options import StreamParameters, parse_query
from stenofarm.api.dialects.assemblyai.stream_turns import Turns
from stenofarm.api.live.buffer import Command, KeepAlive, Stop
from stenofarm.api.live.socket import LiveSocket, close_code
from stenofarm.errors import FarmError, is_farm_fault
from stenofarm.schemas.request import LiveOptions
from stenofarm.services.live_protocol import Finalize, Message
from stenofarm.timebase import DAY_SECONDS

router = APIRouter(prefix="/v3", tags=["AssemblyAI"])

# A ticket, and the seconds that its streams may last. Those are also in the ticket's subject, so
# the token's holder cannot change them.
_LIMITED_TOKEN = re.compile(r"max(\d{1,5})_(\w+)", re.ASCII)
# Their numbers, for both an Error message and the close frame.
_SERVER_ERROR, _INVALID_INPUT, _EXPIRED = 3005, 3006, 3008
_ERROR_CODES = {"no_capacity": 3009, "unauthorized": 4001, "idle": 4031, "malformed_frame": 4101}
_NOT_UNDERSTOOD = (
    "A text frame is not understood. Send audio in binary frames, and JSON of the type "
    "UpdateConfiguration, ForceEndpoint, KeepAlive or Terminate."
)


class TemporaryToken(BaseModel):
    token: str
    expires_in_seconds: int


@router.get("/token")
@requires_scope("submit")
def create_token(
    farm: FarmDep,
    caller: Caller,
    response: Response,
    expires_in_seconds: Annotated[int, Query(ge=1, le=600)],
    max_session_duration_seconds: Annotated[int | None, Query(ge=1, le=DAY_SECONDS)] = None,
) -> TemporaryToken:
    """A temporary key that opens streams at /v3/ws."""
    limit = max_session_duration_seconds
    subject = _limited_subject(limit) if limit else LIVE_TICKET_SUBJECT
    ticket = issue_live_ticket(farm, caller, response, expires_in_seconds, subject)
    token = f"max{limit}_{ticket.secret}" if limit else ticket.secret
    return TemporaryToken(token=token, expires_in_seconds=int(ticket.seconds))


@router.websocket("/ws")
@requires_scope("submit")
async def stream(socket: WebSocket) -> None:
    caller, max_seconds = await run_in_threadpool(_authenticate, socket)
    # Their SDK gives the handshake a second, and shows only the status of one that is refused.
    await socket.accept()
    await StreamingSocket(socket, caller, max_seconds).serve()


def _limited_subject(seconds: int) -> str:
    return f"{LIVE_TICKET_SUBJECT}:{seconds}"


def _authenticate(socket: WebSocket) -> tuple[Account, int | None]:
    """Return the caller, and the seconds to which its token limits the stream."""
    words = (socket.query_params.get("token") or socket.headers.get("authorization", "")).split()
    if not words:
        message = "Send a key in the header Authorization: KEY, or a token in the URL."
        raise FarmError("unauthorized", message)
    if limited := _LIMITED_TOKEN.fullmatch(words[-1]):
        seconds = int(limited[1])
        return authenticate_ticket(socket, limited[2], _limited_subject(seconds)), seconds
    return authenticate_stream(socket, words[-1]), None


class StreamingSocket(LiveSocket):
    # Their service has no idle timeout unless the client sets one.
    min_idle_seconds = 300
    collects_finals = True

    def __init__(self, socket: WebSocket, caller: Account, max_seconds: int | None) -> None:
        super().__init__(socket, caller)
        self._max_seconds, self._opened = max_seconds, time.monotonic()
        self._has_expired = False
        self._turns = Turns(StreamParameters())

    async def begin(self) -> LiveOptions:
        theirs = self._turns.parameters = parse_query(self.socket.query_params)
        options = await self.resolve(theirs.stream_fields())
        self.idle_seconds = theirs.inactivity_timeout or self.idle_seconds
        # Their SDK requires an expiry, also of a stream that has no limit.
        expires_at = int(time.time()) + (self._max_seconds or DAY_SECONDS)
        await self.send_json({"type": "Begin", "id": str(uuid4()), "expires_at": expires_at})
        return options

    async def receive(self) -> Command:
        if self._max_seconds is None:
            return await self._next_command()
        if (seconds_left := self._opened + self._max_seconds - time.monotonic()) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds_left):
                    return await self._next_command()
        self._has_expired = True
        message = f"The stream has lasted the {self._max_seconds} s that its token allows."
        raise FarmError("unauthorized", message)

    async def send(self, message: Message) -> None:
        for event in list(self._turns.events(message)):
            await self.send_json(event)

    async def finish(self, error: FarmError | None) -> None:
        if error is None:
            termination = {
                "type": "Termination",
                "audio_duration_seconds": round(self.duration or 0),
                "session_duration_seconds": round(time.monotonic() - self._opened),
            }
            await self.send_json(termination)
            await self.socket.close()
            return
        code = _EXPIRED if self._has_expired else _error_code(error)
        await self.send_json({"type": "Error", "error_code": code, "error": error.message})
        await self.close(code, error.message)

    async def _next_command(self) -> Command:
        match await self.next_frame():
            case bytes(audio):
                return audio
            case {"type": "Terminate"}:
                return Stop()
            case {"type": "ForceEndpoint"}:
                return Finalize()
            case {"type": "KeepAlive"}:
                return KeepAlive()
            case {"type": "UpdateConfiguration", **changes}:
                old = self._turns.parameters
                new = old.updated({str(name): value for name, value in changes.items()})
                is_same = new.stream_fields() == old.stream_fields()
                command = KeepAlive() if is_same else await self.configure(new.stream_fields())
                self._turns.parameters = new
                return command
        raise FarmError("malformed_frame", _NOT_UNDERSTOOD)


def _error_code(error: FarmError) -> int:
    if code := _ERROR_CODES.get(error.code):
        return code
    return close_code(error, _SERVER_ERROR if is_farm_fault(error.code) else _INVALID_INPUT)
