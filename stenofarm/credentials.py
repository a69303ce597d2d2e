"""Keeps the credentials for a job's audio URL and webhook in the store, and not in the database.

A row's old versions stay in PostgreSQL's files, its write-ahead log and every dump. An object is
gone when it is deleted.
"""

from http import HTTPStatus

import msgspec
from botocore.exceptions import ClientError

from stenofarm.errors import PermanentError
from stenofarm.storage import Storage, status_of
from stenofarm.urls import masked


class Address(msgspec.Struct):
    """A URL as it was given, and the headers to send to it."""

    url: str
    headers: dict[str, str]

    @property
    def is_secret(self) -> bool:
        return bool(self.headers) or masked(self.url) != self.url


def store(storage: Storage, key: str, address: Address) -> None:
    storage.put(key, msgspec.json.encode(address))


def load(storage: Storage, key: str, option: str) -> Address:
    try:
        return msgspec.json.decode(storage.get(key), type=Address)
    except ClientError as error:
        if status_of(error) == HTTPStatus.NOT_FOUND:
            raise erased(option) from None
        raise


def erased(option: str) -> PermanentError:
    return PermanentError(
        "credentials_erased",
        f"The credentials for {option} were kept for a day and then erased. Submit the job again.",
    )
