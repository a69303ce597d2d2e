"""How AssemblyAI's clients differ from ours: a bare key, and no second try."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import APIKeyHeader

from stenofarm.api.auth import Account, TheFarm, admit
from stenofarm.api.jobs.wait import is_over
from stenofarm.api.limits import turn_of
from stenofarm.errors import FarmError, LimitError
from stenofarm.services.outages import unavailable_service

# Their SDK waits 30 s for an answer.
PATIENCE_SECONDS = 20
PAUSE_SECONDS = 1

_HEADER = APIKeyHeader(name="Authorization", scheme_name="BareKey", auto_error=False)


def _account(farm: TheFarm, header: Annotated[str | None, Depends(_HEADER)]) -> Account:
    if not (words := (header or "").split()):
        raise FarmError("unauthorized", "Send a key in the header Authorization: KEY.")
    return admit(farm, words[-1])


Caller = Annotated[Account, Depends(_account)]


class PatientRoute(APIRoute):
    """One refused poll ends a client's wait, so a GET sits out a short outage or a rate limit."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def patiently(request: Request) -> Response:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while True:
                try:
                    return await handle(request)
                except Exception as error:
                    is_away = isinstance(error, FarmError) and error.code == "unavailable"
                    will_pass = (
                        is_away or isinstance(error, LimitError) or unavailable_service(error)
                    )
                    if not will_pass or time.monotonic() > deadline or await is_over(request):
                        raise
                turn_of(request).end()
                await asyncio.sleep(PAUSE_SECONDS)
                await turn_of(request).take()

        return patiently if self.methods == {"GET"} else handle
