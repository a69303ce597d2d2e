"""A limit on the bodies that are read whole."""

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BYTES = 64 * 2**10
# They stream their bodies, under limits of their own.
_INTAKE = ("/v1/jobs", "/v1/audio/transcriptions", "/v1/audio/translations", "/v2/upload")


class BodyTooLargeError(HTTPException):
    """FastAPI takes any other exception here for a body that it cannot parse."""


class SmallBodies:
    """FastAPI reads a JSON body before it looks at the key."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BYTES:
                raise BodyTooLargeError(413, f"The body is over {MAX_BYTES} bytes.")
            return message

        await self._app(scope, receive if scope.get("path") in _INTAKE else counted, send)
