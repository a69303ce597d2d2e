"""Downloads a recording for prepare, from the URL or bucket that its job names."""

import socket
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from http import HTTPStatus

import httpx2
from botocore.exceptions import BotoCoreError, ClientError

from stenofarm.errors import FarmError, TransientFetchError
from stenofarm.farm import Farm
from stenofarm.schemas.request import is_bucket_url
from stenofarm.services import s3
from stenofarm.services.http import is_same_origin
from stenofarm.services.outages import unavailable_service
from stenofarm.services.sources import bucket_and_key, check_size

TIMEOUT_SECONDS = 30
MAX_REDIRECTS = 20
_ADVICE = "Check the URL and submit it again, or upload the file."
_DENIED = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_ACCEPTABLE)
_DENIED_ADVICE = (
    "If it wants a token or another User-Agent, give audio_headers. Otherwise check the URL, or "
    "upload the file."
)
# Any other header may be a credential, and does not follow a redirect to another origin.
_HARMLESS_HEADERS = frozenset({"accept", "accept-language", "user-agent"})
_NETWORK_FAULTS = (httpx2.NetworkError, httpx2.TimeoutException, httpx2.RemoteProtocolError)
_TRANSIENT_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
# The resolver works, and answers that the name has no address.
_NO_SUCH_HOST = (socket.EAI_NONAME, socket.EAI_NODATA)


def fetch(farm: Farm, url: str, headers: Mapping[str, str] | None = None) -> Iterator[bytes]:
    """Yield the recording's bytes. Raise `TransientFetchError` if a retry may succeed."""
    limit = farm.settings.max_download_seconds
    size, deadline = 0, time.monotonic() + limit
    too_slow = FarmError(
        "fetch_failed",
        f"The download took over {limit:g} s. Upload the file, or have the operator raise "
        "STENOFARM_MAX_DOWNLOAD_SECONDS.",
    )
    blocks = _from_bucket(farm, url) if is_bucket_url(url) else _from_web(farm, url, headers or {})
    try:
        for block in blocks:
            size += len(block)
            check_size(farm.settings, size)
            if time.monotonic() > deadline:
                raise too_slow
            yield block
    except FarmError as error:
        if isinstance(error.__cause__, httpx2.TimeoutException) and time.monotonic() >= deadline:
            raise too_slow from None
        raise


def _from_web(farm: Farm, url: str, headers: Mapping[str, str]) -> Iterator[bytes]:
    try:
        with (
            farm.guard.client(TIMEOUT_SECONDS, farm.settings.max_download_seconds) as client,
            closing(_follow_redirects(client, url, headers)) as response,
        ):
            if not response.is_success:
                answer = f"{response.status_code} {response.reason_phrase}".strip()
                advice = _DENIED_ADVICE if response.status_code in _DENIED else _ADVICE
                message = f"{response.url.host} answered {answer} for the audio URL. {advice}"
                is_transient = (
                    response.is_server_error or response.status_code in _TRANSIENT_STATUSES
                )
                raise (TransientFetchError if is_transient else FarmError)("fetch_failed", message)
            declared = response.headers.get("content-length", "")
            check_size(farm.settings, int(declared) if declared.isdecimal() else 0)
            yield from response.iter_bytes()
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        cause = str(error).rstrip(".") or type(error).__name__
        message = f"Could not download from {httpx2.URL(url).host}: {cause}. {_ADVICE}"
        is_transient = isinstance(error, _NETWORK_FAULTS) and not _is_permanent(error)
        raise (TransientFetchError if is_transient else FarmError)(
            "fetch_failed", message
        ) from error


def _is_permanent(error: BaseException | None) -> bool:
    """Return whether a connection failed for a reason that no retry would change."""
    while error is not None:
        if isinstance(error, socket.gaierror):
            return error.errno in _NO_SUCH_HOST
        if isinstance(error, ssl.SSLError):
            # A bad certificate or a refused handshake, as opposed to a connection that broke off.
            return error.errno == ssl.SSL_ERROR_SSL and "EOF" not in str(error)
        error = error.__cause__ or error.__context__
    return False


def _follow_redirects(
    client: httpx2.Client, url: str, headers: Mapping[str, str]
) -> httpx2.Response:
    """Follow redirects by hand, as httpx2 would read each one's body into memory, however long."""
    origin = target = httpx2.URL(url)
    for _ in range(MAX_REDIRECTS + 1):
        request = client.build_request("GET", target, headers={"Accept-Encoding": "identity"})
        for name, value in headers.items():
            if name.lower() in _HARMLESS_HEADERS or is_same_origin(origin, target):
                request.headers[name] = value
        response = client.send(request, stream=True)
        if response.next_request is None:
            return response
        response.close()
        target = response.next_request.url
        if origin.userinfo and is_same_origin(origin, target):
            target = target.copy_with(userinfo=origin.userinfo)
    raise httpx2.TooManyRedirects("it redirects without end")


def _from_bucket(farm: Farm, url: str) -> Iterator[bytes]:
    client = farm.source_client
    bucket, key = bucket_and_key(url)
    try:
        reply = client.get_object(Bucket=bucket, Key=key)
        with closing(reply["Body"]) as body:
            check_size(farm.settings, reply["ContentLength"])
            yield from body.iter_chunks(s3.READ_BYTES)
    except (ClientError, BotoCoreError) as error:
        if unavailable_service(error) and client is farm.storage.client:
            raise
        cause = error.response["Error"].get("Code") if isinstance(error, ClientError) else error
        message = (
            f"Could not read {url}: {cause}. Check the bucket and the key, and that the farm's "
            "STENOFARM_SOURCE_S3_* credentials may read them."
        )
        is_transient = unavailable_service(error) and not _is_permanent(error)
        raise (TransientFetchError if is_transient else FarmError)(
            "fetch_failed", message
        ) from error
