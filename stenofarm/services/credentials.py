"""Keeps the credentials for a job's audio URL and webhook in the store, and not in the database.

A row's old versions stay in PostgreSQL's files, its write-ahead log and every dump. An object is
gone when it is deleted.
"""

from typing import Any

import msgspec
from botocore.exceptions import ClientError

from stenofarm.errors import FarmError
from stenofarm.services.s3 import Storage, is_missing
from stenofarm.services.urls import masked


class Endpoint(msgspec.Struct):
    """A URL with its credentials unmasked, and the headers to send to it."""

    url: str
    headers: dict[str, str]

    @property
    def is_secret(self) -> bool:
        return bool(self.headers) or masked(self.url) != self.url


def source_from_rows(audio_url: str | None, prepare_payload: dict[str, Any]) -> Endpoint:
    """Read the source from a job's rows. One from before migration 0007 has credentials there."""
    return Endpoint(audio_url or "", prepare_payload.get("headers", {}))


def store(storage: Storage, key: str, address: Endpoint) -> None:
    storage.put(key, msgspec.json.encode(address))


def load(storage: Storage, key: str, option: str) -> Endpoint:
    try:
        return msgspec.json.decode(storage.get(key), type=Endpoint)
    except ClientError as error:
        if is_missing(error):
            raise erased_error(option) from None
        raise


def erased_error(option: str, noun: str = "job") -> FarmError:
    cause = f"The credentials for {option} were kept for a day and then erased."
    return FarmError("credentials_erased", f"{cause} Submit the {noun} again.")
