"""OpenAI's realtime transcription sessions: the WebSocket, and the client secrets that open it."""

import base64
import json
import re
from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Response, WebSocket
from fastapi.security.utils import get_authorization_scheme_param
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from stenofarm.api.auth import (
    Account,
    Caller,
    FarmDep,
    authenticate_stream,
    issue_live_ticket,
    requires_scope,
)
from stenofarm.api.dialects.openai import DIALECT
from stenofarm.api.dialects.openai.realtime_session import (
    ONLY_TRANSCRIPTION,
    Session,
    from_beta,
    is_speech_to_speech,
)
from stenofarm.api.dialects.openai.realtime_turns import BufferAction, Event, Turns
from stenofarm.api.live.buffer import Command, KeepAlive
from stenofarm.api.live.socket import LiveSocket, close_code, resolve_options
from stenofarm.errors import FarmError, is_farm_fault
from stenofarm.models.tables import new_id
from stenofarm.options import LIVE_SAMPLE_BYTES
from stenofarm.schemas.request import LiveOptions
from stenofarm.services.live_protocol import Finalize, Message

router = APIRouter(prefix="/v1/realtime", tags=["OpenAI"])

# A browser can set no header, so it offers its key as a subprotocol.
_SUBPROTOCOL, _KEY_SUBPROTOCOL = "realtime", "openai-insecure-api-key."
_BETA_SUBPROTOCOL = "openai-beta.realtime-v1"
# A ticket, and the session's settings as base64url JSON. They need no signature, because the
# client may change them anyway.
_CLIENT_SECRET = re.compile(r"ek_(\w+)\.([\w-]+)", re.ASCII)
# A header of a WebSocket's handshake holds 8 kB.
MAX_SECRET_LENGTH = 7000
_EVENTS = "Send session.update, or input_audio_buffer.append, .commit or .clear, as JSON text."


class ExpiresAfter(BaseModel, extra="forbid"):
    anchor: Literal["created_at"] = "created_at"
    seconds: Annotated[int, Field(ge=10, le=7200)] = 600


class ClientSecretRequest(BaseModel, extra="forbid"):
    expires_after: ExpiresAfter = ExpiresAfter()
    session: dict[str, Any] = Field({}, description="As in the event session.update.")


class ClientSecret(BaseModel):
    value: str
    expires_at: int
    session: dict[str, Any]


@router.post("/client_secrets")
@requires_scope("submit")
def create_client_secret(
    farm: FarmDep, caller: Caller, response: Response, wanted: ClientSecretRequest | None = None
) -> ClientSecret:
    """A temporary key that opens transcription sessions with these settings."""
    wanted = wanted or ClientSecretRequest()
    session = Session().updated(wanted.session)
    resolve_options(farm, caller, session.stream_fields())
    text = json.dumps(wanted.session, separators=(",", ":"), ensure_ascii=False)
    try:
        settings = base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")
    except UnicodeEncodeError:
        raise FarmError("invalid_option", "session: its text is not valid Unicode.") from None
    if len(settings) > MAX_SECRET_LENGTH:
        message = "session: it is too long for a secret. Send the prompt in a session.update."
        raise FarmError("invalid_option", message)
    ticket = issue_live_ticket(farm, caller, response, wanted.expires_after.seconds)
    return ClientSecret(
        value=f"ek_{ticket.secret}.{settings}",
        expires_at=int(ticket.expires_at.timestamp()),
        session=session.view(new_id("sess")),
    )


@router.websocket("")
@requires_scope("submit")
async def realtime(socket: WebSocket) -> None:
    offered: list[str] = socket.scope["subprotocols"]
    secret, settings = _read_secret(socket, offered)
    caller = await run_in_threadpool(authenticate_stream, socket, secret)
    await socket.accept(_SUBPROTOCOL if _SUBPROTOCOL in offered else None)
    is_beta = _BETA_SUBPROTOCOL in offered or "realtime=v1" in socket.headers.get("openai-beta", "")
    await RealtimeSocket(socket, caller, settings, is_beta).serve()


def _read_secret(socket: WebSocket, offered: list[str]) -> tuple[str, object]:
    """Return the key or ticket, and the session's settings that came with it."""
    scheme, key = get_authorization_scheme_param(socket.headers.get("authorization"))
    if scheme.lower() != "bearer":
        keys = (p.removeprefix(_KEY_SUBPROTOCOL) for p in offered if p.startswith(_KEY_SUBPROTOCOL))
        key = next(keys, "")
    if not key:
        message = (
            "Send a key in the header Authorization: Bearer KEY, or offer the subprotocols "
            f"{_SUBPROTOCOL} and {_KEY_SUBPROTOCOL}KEY."
        )
        raise FarmError("unauthorized", message)
    if parts := _CLIENT_SECRET.fullmatch(key):
        with suppress(ValueError, RecursionError):
            return parts[1], json.loads(base64.urlsafe_b64decode(f"{parts[2]}=="))
    return key, {}


class RealtimeSocket(LiveSocket):
    """A session. Its stream begins with the first audio, as only then is the format known."""

    min_idle_seconds = 300
    collects_finals = True

    def __init__(self, socket: WebSocket, caller: Account, settings: object, is_beta: bool) -> None:
        super().__init__(socket, caller)
        self._id, self._first_settings, self._is_beta = new_id("sess"), settings, is_beta
        self._session, self._turns = Session(), Turns(has_vad=True)
        self._is_update_refused = False
        # All of the audio, and that up to the last commit or clear.
        self._bytes = self._bytes_before_buffer = 0

    async def begin(self) -> LiveOptions:
        self._set_session(self._session_from_url().updated(self._first_settings))
        await self.resolve(self._session.stream_fields())
        await self._show_session("created", self._is_beta)
        while not isinstance(command := await self.receive_early(), bytes):
            pass
        self.queued.append(command)
        return await self.resolve(self._session.stream_fields())

    async def receive(self) -> Command:
        """Answer the client's events until one is for the stream. A faulty one gets an error."""
        while True:
            event = await self.next_frame()
            event = event if isinstance(event, dict) else {}
            if self._is_update_refused and event.get("type") == "input_audio_buffer.append":
                message = (
                    "Audio came after a session.update that was refused, and is not transcribed "
                    "with other settings. Connect again, and correct the update."
                )
                raise FarmError("invalid_option", message)
            try:
                if command := await self._handle(event):
                    return command
            except FarmError as error:
                await self._send_error(error.code, error.message, event)

    async def send(self, message: Message) -> None:
        # All at once, as the client's events change the turns while one of these is being sent.
        for event in list(self._turns.events(message)):
            await self._send_event(event)

    async def finish(self, error: FarmError | None) -> None:
        assert error, "No client event stops a session."
        # Clients keep idle sessions for later, and take an error that they find there as fatal.
        if error.code != "idle":
            await self._send_error(error.code, error.message)
        await self.close(close_code(error), error.message)

    def _session_from_url(self) -> Session:
        query = dict(self.socket.query_params)
        intent, model = query.pop("intent", None), query.pop("model", None)
        if query:
            message = f"This farm does not implement {next(iter(query))[:100]!r}. Leave that out."
            raise FarmError("unsupported_option", message)
        is_conversation = is_speech_to_speech(model or "")
        if intent != "transcription" and (intent or is_conversation):
            message = f"{ONLY_TRANSCRIPTION} Connect with ?intent=transcription."
            raise FarmError("unsupported_option", message)
        return Session().with_model(model) if model and not is_conversation else Session()

    async def _handle(self, event: Event) -> Command | None:
        match event.get("type"):
            case "input_audio_buffer.append":
                audio = _decode_audio(event.get("audio"))
                self._bytes += len(audio)
                return audio
            case "input_audio_buffer.commit" if self._bytes == self._bytes_before_buffer:
                message = "The buffer is empty. Append audio before a commit."
                await self._send_error("input_audio_buffer_commit_empty", message, event)
                return None
            case "input_audio_buffer.commit":
                return self._end_buffer("commit")
            case "input_audio_buffer.clear" if not self._bytes:
                await self._send_event({"type": "input_audio_buffer.cleared"})
                return None
            case "input_audio_buffer.clear":
                return self._end_buffer("clear")
            case "session.update" | "transcription_session.update" as kind:
                return await self._update(event.get("session"), is_beta=kind != "session.update")
            case str(kind):
                message = f"{ONLY_TRANSCRIPTION} It has no event {kind[:100]!r}. {_EVENTS}"
                raise FarmError("unsupported_option", message)
        raise FarmError("malformed_frame", f"A frame is not an event with a type. {_EVENTS}")

    def _end_buffer(self, action: BufferAction) -> Finalize:
        self._bytes_before_buffer = self._bytes
        self._turns.expect(action)
        return Finalize()

    async def _update(self, changes: object, is_beta: bool) -> Command:
        self._is_update_refused = True
        session = self._session.updated(from_beta(changes) if is_beta else changes)
        command: Command = KeepAlive()
        if self.options:
            command = await self.configure(session.stream_fields())
        else:
            await self.resolve(session.stream_fields())
        self._is_update_refused = False
        # The VAD ends a turn only after new speech, so it would leave the buffer's unanswered.
        if (
            session.has_vad
            and not self._session.has_vad
            and self._bytes > self._bytes_before_buffer
        ):
            self.queued.append(self._end_buffer("commit_speech"))
        self._set_session(session)
        await self._show_session("updated", is_beta)
        return command

    def _set_session(self, session: Session) -> None:
        self._session, seconds = session, 0.0
        if options := self.options:
            seconds = self._bytes / LIVE_SAMPLE_BYTES[options.encoding] / options.sample_rate
        self._turns.set_vad(seconds, session.has_vad)

    async def _show_session(self, verb: str, is_beta: bool) -> None:
        kind = f"{'transcription_session' if is_beta else 'session'}.{verb}"
        await self._send_event({"type": kind, "session": self._session.view(self._id, is_beta)})

    async def _send_error(self, code: str, message: str, cause: Event | None = None) -> None:
        is_ours = code != "input_audio_buffer_commit_empty" and is_farm_fault(code)
        error = DIALECT.format_error(500 if is_ours else 400, code, message).body["error"]
        event_id = (cause or {}).get("event_id")
        error["event_id"] = event_id if isinstance(event_id, str) else None
        await self._send_event({"type": "error", "error": error})

    async def _send_event(self, event: Event) -> None:
        await self.send_json({**event, "event_id": new_id("event")})


def _decode_audio(text: object) -> bytes:
    with suppress(ValueError):
        if isinstance(text, str):
            return base64.b64decode(text, validate=True)
    raise FarmError("malformed_frame", "audio: give the audio's bytes as base64.")
