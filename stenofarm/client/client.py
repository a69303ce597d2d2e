"""`Client`: a method for each of the API's operations, from a class for each group of them."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import TracebackType
from typing import Any, Self

from stenofarm.client.account import AccountMethods
from stenofarm.client.batches import BatchMethods
from stenofarm.client.connection import Connection, StenofarmError
from stenofarm.client.transcripts import TranscriptMethods
from stenofarm.schemas.responses import Fleet


class Client(TranscriptMethods, BatchMethods, AccountMethods):
    """A farm's client. `url` and `api_key` default to STENOFARM_URL and STENOFARM_API_KEY."""

    def __init__(self, url: str | None = None, api_key: str | None = None) -> None:
        self.url = _require_setting(url, "STENOFARM_URL")
        self._api_key = _require_setting(api_key, "STENOFARM_API_KEY")
        super().__init__(Connection(self.url, self._api_key))

    def live(
        self,
        frames: Iterable[bytes | Mapping[str, Any]],
        *,
        sample_rate: int,
        **options: Sequence[str] | float | None,
    ) -> Iterator[dict[str, Any]]:
        """Send `frames` from another thread, and yield the messages of /v1/live.

        A frame is raw audio, or a control such as `{"type": "finalize"}`.
        """
        from stenofarm.client.live import stream

        return stream(self.url, self._api_key, frames, {"sample_rate": sample_rate, **options})

    def fleet(self) -> Fleet:
        return Fleet.model_validate_json(self._request("GET", "/v1/workers"))

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.close()


def _require_setting(given: str | None, variable: str) -> str:
    value = (given or os.environ.get(variable, "")).strip()
    if not value:
        message = f"{variable} is not set. `stenofarm up` prints how to load a farm's settings."
        raise StenofarmError("bad_setting", message)
    return value
