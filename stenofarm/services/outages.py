"""Classifies an exception as an outage of a service, or as a fault in the work itself."""

import errno
import re

import botocore.exceptions
import kombu.exceptions
import psycopg
import redis
import sqlalchemy.exc

from stenofarm.errors import first_line
from stenofarm.services.s3 import is_transient

_DATABASE = (
    sqlalchemy.exc.OperationalError,
    sqlalchemy.exc.TimeoutError,
    psycopg.OperationalError,
    psycopg.errors.ReadOnlySqlTransaction,
)
_BROKER = (
    redis.ConnectionError,
    redis.TimeoutError,
    redis.ReadOnlyError,
    redis.OutOfMemoryError,
    redis.exceptions.MasterDownError,
    kombu.exceptions.OperationalError,
)
# Replies during a failover for which redis-py has no class.
_FAILOVER_REPLY = re.compile(r"\b(UNBLOCKED|NOREPLICAS)\b")
_STORE = (
    botocore.exceptions.ConnectionError,
    botocore.exceptions.HTTPClientError,
    botocore.exceptions.IncompleteReadError,
)
_SETTINGS = {
    "the database": "STENOFARM_DATABASE_URL",
    "the broker": "STENOFARM_BROKER_URL",
    "the object store": "the STENOFARM_S3_* settings",
}
# The classes that `outage` may recognise in a request to the API.
OUTAGE_TYPES = (*_DATABASE, sqlalchemy.exc.InternalError, *_STORE, botocore.exceptions.ClientError)


def unavailable_service(error: BaseException) -> str | None:
    """Return the name of the service that is unavailable, if that is the cause of `error`."""
    if isinstance(error, _DATABASE) or getattr(error, "connection_invalidated", False):
        return "the database"
    if isinstance(error, _BROKER) or (
        isinstance(error, redis.ResponseError) and _FAILOVER_REPLY.search(str(error))
    ):
        return "the broker"
    if isinstance(error, _STORE) or (
        isinstance(error, botocore.exceptions.ClientError) and is_transient(error)
    ):
        return "the object store"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "scratch space"
    return None


def describe_for_operator(error: BaseException) -> str | None:
    """Describe the error in one line for an operator. Return None if it looks like a bug."""
    cause = first_line(getattr(error, "orig", error))
    service = unavailable_service(error)
    if isinstance(error, psycopg.ProgrammingError) or isinstance(
        getattr(error, "orig", None), psycopg.ProgrammingError
    ):
        service = "the database"
    if isinstance(error, redis.RedisError):
        service = "the broker"
    if isinstance(error, botocore.exceptions.ClientError | botocore.exceptions.BotoCoreError):
        service = "the object store"
    if service in _SETTINGS:
        return f"Cannot use {service}: {cause}. Check {_SETTINGS[service]}."
    return f"{cause}." if isinstance(error, OSError) else None
