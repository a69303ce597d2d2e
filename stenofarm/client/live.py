"""The WebSocket client of /v1/live. Imported on first use, so that other calls start sooner."""

import json
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import httpx2
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from stenofarm.client.connection import StenofarmError

# Audio, or a control such as {"type": "finalize"}.
Frame = bytes | Mapping[str, Any]

_LOOPBACK = ("127.0.0.1", "localhost")


def stream(
    url: str, api_key: str, frames: Iterable[Frame], options: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    """Yield the farm's messages, up to `done`. Raise its error, or one from `frames`."""
    failures: list[Exception] = []
    with _connect(url, api_key, options) as socket:
        threading.Thread(target=_send, args=(socket, frames, failures), daemon=True).start()
        with suppress(ConnectionClosed):
            for message in map(json.loads, socket):
                if message["type"] == "error":
                    raise StenofarmError(message["code"], message["message"])
                if message["type"] == "done" and failures:
                    raise failures[0]
                yield message
                if message["type"] == "done":
                    return
    raise StenofarmError("unreachable", f"The connection to {url} broke off in mid-stream.")


def _connect(url: str, api_key: str, options: Mapping[str, Any]) -> ClientConnection:
    given = {name: value for name, value in options.items() if value is not None}
    address = httpx2.URL(f"{url.rstrip('/')}/v1/live", params=given)
    try:
        return connect(
            str(address.copy_with(scheme="wss" if address.scheme == "https" else "ws")),
            additional_headers={"Authorization": f"Bearer {api_key}"},
            proxy=None if address.host in _LOOPBACK else True,
            compression=None,
            # Under backpressure the farm reads nothing for a while, not even pings.
            ping_interval=None,
        )
    except InvalidStatus as error:
        status, problem = error.response.status_code, {}
        with suppress(ValueError):
            problem = json.loads(error.response.body or b"")
        if status == httpx2.codes.URI_TOO_LONG:
            message = "context and hotwords: they make the stream's URL too long. Give fewer."
            raise StenofarmError("invalid_option", message, status) from None
        detail = problem.get(
            "detail", f"{url} answered {status}. Check that it is a farm's address."
        )
        raise StenofarmError(problem.get("code", "unexpected_reply"), detail, status) from None
    except (OSError, WebSocketException) as error:
        message = f"Cannot reach {url}: {error}. Check that the farm is running there."
        raise StenofarmError("unreachable", message) from error


def _send(socket: ClientConnection, frames: Iterable[Frame], failures: list[Exception]) -> None:
    try:
        for frame in frames:
            socket.send(json.dumps(dict(frame)) if isinstance(frame, Mapping) else frame)
    except Exception as error:
        failures.append(error)
    with suppress(ConnectionClosed):
        socket.send(json.dumps({"type": "stop"}))
