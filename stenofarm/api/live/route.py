"""The WebSocket at /v1/live, which speaks the farm's own protocol."""

from fastapi import APIRouter, WebSocket
from fastapi.security.utils import get_authorization_scheme_param
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams

from stenofarm.api.auth import (
    LIVE_TICKET_SUBJECT,
    Account,
    authenticate,
    authenticate_ticket,
    requires_scope,
)
from stenofarm.api.live.buffer import Command, KeepAlive, Stop
from stenofarm.api.live.socket import LiveSocket
from stenofarm.errors import FarmError, error_kind
from stenofarm.schemas.request import LiveOptions
from stenofarm.services.live_protocol import Finalize, Message, error_message

router = APIRouter()

_CLOSE_REFUSED, _CLOSE_TRY_LATER = 1008, 1013
_NOT_UNDERSTOOD = (
    'A text frame is not understood. Send audio in binary frames, and then the text {"type": '
    '"stop"}. The other types are finalize, configure and keep_alive.'
)


@router.websocket("/v1/live")
@requires_scope("submit")
async def live(socket: WebSocket) -> None:
    caller = await run_in_threadpool(_authenticate, socket)
    # A browser cannot read why a handshake was refused, so all else is said in a message.
    await socket.accept()
    await NativeSocket(socket, caller).serve()


def _authenticate(socket: WebSocket) -> Account:
    if ticket := socket.query_params.get("ticket"):
        return authenticate_ticket(socket, ticket, LIVE_TICKET_SUBJECT)
    scheme, key = get_authorization_scheme_param(socket.headers.get("authorization"))
    if scheme.lower() != "bearer":
        message = "Send a key in the header Authorization: Bearer KEY, or a ticket in the URL."
        raise FarmError("unauthorized", message)
    return authenticate(socket, key)


class NativeSocket(LiveSocket):
    async def begin(self) -> LiveOptions:
        self._fields = _query_fields(self.socket.query_params)
        return await self.resolve(self._fields)

    async def receive(self) -> Command:
        match await self.next_frame():
            case bytes(audio):
                return audio
            case {"type": "stop"}:
                return Stop()
            case {"type": "finalize"}:
                return Finalize()
            case {"type": "keep_alive"}:
                return KeepAlive()
            case {"type": "configure", **changes}:
                merged = (self._fields | changes).items()
                self._fields = {str(name): value for name, value in merged if value is not None}
                return await self.configure(self._fields)
        raise FarmError("malformed_frame", _NOT_UNDERSTOOD)

    async def send(self, message: Message) -> None:
        await self.send_json(message)

    async def finish(self, error: FarmError | None) -> None:
        duration = {} if self.duration is None else {"duration": self.duration}
        if error is None:
            await self.send_json({"type": "done", **duration})
            await self.socket.close()
            return
        await self.send_json(error_message(error.code, error.message) | duration)
        is_retryable = error_kind(error.code).retryable
        await self.socket.close(_CLOSE_TRY_LATER if is_retryable else _CLOSE_REFUSED)


def _query_fields(query: QueryParams) -> dict[str, object]:
    given: dict[str, object] = {}
    for name in query:
        values = list(filter(None, query.getlist(name)))
        if values and name != "ticket":
            given[name] = values if len(values) > 1 else values[0]
    return given
