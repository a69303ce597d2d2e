"""Deepgram's WebSocket at /v1/listen, and the temporary tokens that open it."""

import hashlib
from itertools import pairwise
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Response, WebSocket, status
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from stenofarm.api.auth import (
    Account,
    FarmDep,
    authenticate_stream,
    authenticator,
    issue_live_ticket,
    requires_scope,
)
from stenofarm.api.dialects.deepgram import DIALECT
from stenofarm.api.dialects.deepgram.query import parse_query
from stenofarm.api.dialects.deepgram.stream_audio import AudioReader
from stenofarm.api.dialects.deepgram.stream_options import ConfigureMessage, StreamOptions
from stenofarm.api.dialects.deepgram.stream_results import ResultWriter, error_message
from stenofarm.api.errors import to_farm_error
from stenofarm.api.live.buffer import Command, KeepAlive, Stop
from stenofarm.api.live.socket import LiveSocket, close_code
from stenofarm.errors import FarmError
from stenofarm.schemas.request import LiveOptions, validate_options
from stenofarm.services.live_protocol import Finalize, Message
from stenofarm.services.outages import OUTAGE_TYPES

router = APIRouter()

_SCHEMES = ("token", "bearer")
_TOKEN_SECONDS = 30
# The close codes and reasons of the errors that Deepgram has too.
_THEIR_CLOSES = {
    "malformed_frame": (status.WS_1008_POLICY_VIOLATION, "DATA-0000"),
    "idle": (status.WS_1011_INTERNAL_ERROR, "NET-0001"),
}
_KEYTERM_FAILURES = {
    "invalid_option": "CONFIGURE_KEYTERM_LIMIT_EXCEEDED",
    "unsupported_option": "CONFIGURE_KEYTERMS_NOT_SUPPORTED",
}
_NOT_UNDERSTOOD = (
    "A text frame is not understood. Send audio in binary frames, and in text frames JSON whose "
    "type is KeepAlive, Finalize, Configure or CloseStream."
)


class GrantRequest(BaseModel, extra="forbid"):
    ttl_seconds: float | None = Field(
        None, ge=1, le=3600, description=f"By default {_TOKEN_SECONDS}."
    )


class Grant(BaseModel):
    access_token: str = Field(description="It opens streams, and no other route.")
    expires_in: float


@router.post("/v1/auth/grant", tags=["Deepgram"])
@requires_scope("submit")
def grant_token(
    farm: FarmDep,
    caller: Annotated[Account, Depends(authenticator(DIALECT))],
    response: Response,
    wanted: GrantRequest | None = None,
) -> Grant:
    seconds = (wanted and wanted.ttl_seconds) or _TOKEN_SECONDS
    ticket = issue_live_ticket(farm, caller, response, seconds)
    return Grant(access_token=ticket.secret, expires_in=ticket.seconds)


@router.websocket("/v1/listen")
@requires_scope("submit")
async def listen(socket: WebSocket) -> None:
    secret, subprotocol = _credentials(socket)
    caller = await run_in_threadpool(authenticate_stream, socket, secret)
    await DeepgramSocket(socket, caller, subprotocol).serve()


def _credentials(socket: WebSocket) -> tuple[str, str | None]:
    """Return the key or token, and the subprotocol to select if a browser sent it as one."""
    for scheme, secret in pairwise(socket.scope.get("subprotocols", ())):
        if scheme.lower() in _SCHEMES:
            return secret, scheme
    match socket.headers.get("authorization", "").split():
        case [scheme, secret] if scheme.lower() in _SCHEMES:
            return secret, None
    raise FarmError(
        "unauthorized",
        "Send a key in the header Authorization: Token KEY, or as the subprotocols token, KEY.",
    )


class DeepgramSocket(LiveSocket):
    """Wrong options refuse the handshake, as at Deepgram, so that clients do not reconnect.

    A browser cannot read a refused handshake, so it gets them as an `Error`.
    """

    collects_finals = True

    def __init__(self, socket: WebSocket, caller: Account, subprotocol: str | None) -> None:
        super().__init__(socket, caller)
        self._subprotocol, self._is_accepted = subprotocol, False
        self._digest = hashlib.sha256()

    async def begin(self) -> LiveOptions:
        theirs = parse_query(StreamOptions, self.socket.query_params)
        self._reader = AudioReader(theirs.raw_format())
        options = await self.resolve(theirs.live_fields(self._reader.format))
        self._writer = ResultWriter(theirs, options.model or "", options.language)
        await self._accept({"dg-request-id": self._writer.request_id})
        if self._reader.format:
            return options
        self.queued.append(await self._await_header())
        return await self.resolve(self._writer.options.live_fields(self._reader.format))

    async def receive(self) -> Command:
        while True:
            match await self.next_frame():
                # An empty frame is their older way to end a stream.
                case b"" | {"type": "CloseStream"}:
                    self._reader.close()
                    return Stop()
                case bytes(frame):
                    self._digest.update(frame)
                    return self._reader.feed(frame)
                case {"type": "Finalize"}:
                    return Finalize()
                case {"type": "KeepAlive"}:
                    return KeepAlive()
                case dict({"type": "Configure"}) as fields:
                    return await self._apply(fields)
            await self.send_json(error_message("SchemaError", _NOT_UNDERSTOOD))

    async def send(self, message: Message) -> None:
        for translated in self._writer.translate(message):
            await self.send_json(translated)

    async def finish(self, error: FarmError | None) -> None:
        if error:
            if not self._is_accepted:
                if not self._subprotocol:
                    raise error
                await self._accept({})
            await self.send_json(error_message(error.code, error.message))
        if self.duration is not None:
            await self.send_json(self._writer.metadata(self.duration, self._digest.hexdigest()))
        if error is None:
            await self.socket.close()
        else:
            usual = close_code(error), error.code
            await self.socket.close(*_THEIR_CLOSES.get(error.code, usual))

    async def _accept(self, headers: dict[str, str]) -> None:
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self.socket.accept(self._subprotocol, encoded)
        self._is_accepted = True

    async def _await_header(self) -> Command:
        """Answer the client until the audio's format is known. No slot is taken before that.

        Return what came with the end of the WAV header, or in its place.
        """
        while True:
            command = await self.receive_early()
            if self._reader.format or isinstance(command, Stop):
                return command
            if isinstance(command, Finalize):
                await self.send_json(self._writer.final([], 0.0, "finalize"))

    async def _apply(self, fields: dict[str, Any]) -> Command:
        """Answer a `Configure`. One that fails changes nothing, and the stream goes on."""
        answer: dict[str, object] = {"request_id": self._writer.request_id}
        command: Command = KeepAlive()
        failures: dict[str, str] = {}
        try:
            message = validate_options(ConfigureMessage, fields)
            theirs = self._writer.options.configured(message)
            if message.keyterms is not None:
                failures, ours = _KEYTERM_FAILURES, theirs.live_fields(self._reader.format)
                if self.options:
                    command = await self.configure(ours)
                else:
                    await self.resolve(ours)
        except (FarmError, *OUTAGE_TYPES) as cause:
            error = to_farm_error(cause)
            code = failures.get(error.code, "CONFIGURE_INTERNAL_ERROR")
            answer |= {"type": "ConfigureFailure", "code": code, "description": error.message}
        else:
            self._writer.options = theirs
            answer |= {"type": "ConfigureSuccess"}
            answer |= message.model_dump(include={"keyterms"}, exclude_none=True)
        await self.send_json(answer)
        return command
