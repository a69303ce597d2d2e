"""Tells a service that is away from a fault in the work itself."""

import errno

import botocore.exceptions
import kombu.exceptions
import psycopg
import redis
import sqlalchemy.exc

from stenofarm.storage import status_of

_DATABASE = (sqlalchemy.exc.OperationalError, sqlalchemy.exc.TimeoutError, psycopg.OperationalError)
_BROKER = (redis.ConnectionError, redis.TimeoutError, kombu.exceptions.OperationalError)
_STORE = (
    botocore.exceptions.ConnectionError,
    botocore.exceptions.HTTPClientError,
    botocore.exceptions.IncompleteReadError,
)


def outage(error: BaseException) -> str | None:
    """Name what is unavailable, if that is the cause of `error`."""
    if isinstance(error, _DATABASE) or getattr(error, "connection_invalidated", False):
        return "the database"
    if isinstance(error, _BROKER):
        return "the broker"
    if isinstance(error, _STORE) or (
        isinstance(error, botocore.exceptions.ClientError) and status_of(error) >= 500
    ):
        return "the object store"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "scratch space"
    return None
