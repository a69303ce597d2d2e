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
from stenofarm.api.live.socket import LiveSocket, close_code
from stenofarm.errors import FarmError, suggest_name
from stenofarm.schemas.request import REQUEST_OPTIONS, LiveOptions
from stenofarm.services.live_protocol import Finalize, Message, error_message

router = APIRouter()

_SET_BY_FARM = ("chinese_locale", "allow_fallback")
_OPTIONS = [name for name in LiveOptions.model_fields if name not in _SET_BY_FARM]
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
    context_name = "context"

    async def begin(self) -> LiveOptions:
        self._fields = _query_fields(self.socket.query_params)
        _require_known(self._fields)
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
                _require_known(self._fields)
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
        await self.socket.close(close_code(error))


def _query_fields(query: QueryParams) -> dict[str, object]:
    given: dict[str, object] = {}
    for name in query:
        values = list(filter(None, query.getlist(name)))
        # An empty variable in a script must not turn redaction off.
        if name == "redact" or (values and name != "ticket"):
            given[name] = values[0] if len(values) == 1 else values
    return given


def _require_known(fields: dict[str, object]) -> None:
    for name in fields:
        if name in _OPTIONS:
            continue
        if name in REQUEST_OPTIONS and name != "prompt":
            lack = "streams are not redacted" if "redact" in name else "a stream does not have it"
            message = f"{name}: {lack}. Submit the recording as a job, or leave that out."
            raise FarmError("unsupported_option", message)
        hint = suggest_name("context" if name == "prompt" else name, _OPTIONS, "The options are")
        raise FarmError("unknown_option", f"A stream has no option {name[:100]!r}. {hint}")
