"""What the groups of `Client`'s methods share: the connection, paging, polling and encoding."""

import time
from collections.abc import Callable, Iterator, Mapping
from datetime import date
from typing import Protocol, TypeVar
from urllib.parse import quote

from stenofarm.client.connection import (
    OUTAGE_CODES,
    OUTAGE_SECONDS,
    TIMEOUT_SECONDS,
    Connection,
    StenofarmError,
)

_POLL_SECONDS = 30.0
_PROGRESS_POLL_SECONDS = 0.5
# A progress bar must not use up a tenant's rate limit.
_RATE_LIMITED_POLL_SECONDS = 10.0


class _Page(Protocol):
    next_cursor: str | None


class _Work(Protocol):
    @property
    def ended(self) -> bool: ...


P = TypeVar("P", bound=_Page)
W = TypeVar("W", bound=_Work)


class BaseClient:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._request = connection.request

    def _pages(
        self,
        path: str,
        parse: Callable[[bytes], P],
        params: Mapping[str, str],
        *,
        idempotent: bool = True,
    ) -> Iterator[P]:
        """Yield a listing's pages, fetching each when it is needed."""
        while True:
            page = parse(self._request("GET", path, idempotent=idempotent, params=params))
            yield page
            if page.next_cursor is None:
                return
            params = {**params, "cursor": page.next_cursor}

    def _long_poll(self, path: str, wait: float) -> bytes:
        return self._request("GET", path, params={"wait": wait}, timeout=TIMEOUT_SECONDS + wait)

    def _poll_until_ended(
        self, fetch: Callable[[float], W], on_progress: Callable[[W], None] | None
    ) -> W:
        """Call `fetch` with the seconds it may wait, through outages, until the work ends."""
        last_reply_at = time.monotonic()
        while True:
            poll = _PROGRESS_POLL_SECONDS if on_progress else _POLL_SECONDS
            if self._connection.was_rate_limited:
                poll = max(poll, _RATE_LIMITED_POLL_SECONDS)
            try:
                work = fetch(poll)
            except StenofarmError as error:
                if (
                    error.code not in OUTAGE_CODES
                    or time.monotonic() - last_reply_at > OUTAGE_SECONDS
                ):
                    raise
                time.sleep(_PROGRESS_POLL_SECONDS)
                continue
            last_reply_at = time.monotonic()
            if on_progress:
                on_progress(work)
            if work.ended:
                return work


def query_params(**given: object) -> dict[str, str]:
    """Encode a query. A parameter that is None is left out."""
    return {
        name: value.isoformat() if isinstance(value, date) else str(value)
        for name, value in given.items()
        if value is not None
    }


def job_path(job_id: str) -> str:
    return f"/v1/jobs/{path_segment(job_id, 'job')}"


def batch_path(batch_id: str) -> str:
    return f"/v1/batches/{path_segment(batch_id, 'batch')}"


def path_segment(id: str, kind: str) -> str:
    if not id.strip("."):
        raise StenofarmError("not_found", f"The {kind}'s id is empty.")
    return quote(id, safe="")
