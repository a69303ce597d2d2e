"""Reads a recording from the URL or bucket that a job names."""

from collections.abc import Iterator
from contextlib import closing

import httpx2
from botocore.exceptions import BotoCoreError, ClientError

from stenofarm import storage
from stenofarm.errors import PermanentError
from stenofarm.farm import Farm
from stenofarm.sources import bucket_and_key, check_size, is_bucket_url

TIMEOUT_SECONDS = 30
_WAY_OUT = "Check the URL and submit it again, or upload the file."


def fetch(farm: Farm, url: str) -> Iterator[bytes]:
    size = 0
    for block in _from_bucket(farm, url) if is_bucket_url(url) else _from_web(farm, url):
        size += len(block)
        check_size(farm.settings, size)
        yield block


def _from_web(farm: Farm, url: str) -> Iterator[bytes]:
    try:
        with (
            farm.guard.client(TIMEOUT_SECONDS) as client,
            client.stream(
                "GET", url, headers={"Accept-Encoding": "identity"}, follow_redirects=True
            ) as response,
        ):
            if not response.is_success:
                answer = f"{response.status_code} {response.reason_phrase}".strip()
                message = f"{response.url.host} answered {answer} for the audio URL. {_WAY_OUT}"
                raise PermanentError("fetch_failed", message)
            yield from response.iter_bytes()
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        cause = str(error).rstrip(".") or type(error).__name__
        message = f"Could not download from {httpx2.URL(url).host}: {cause}. {_WAY_OUT}"
        raise PermanentError("fetch_failed", message) from error


def _from_bucket(farm: Farm, url: str) -> Iterator[bytes]:
    settings = farm.settings
    client = farm.storage.client
    if settings.source_s3_url or settings.source_s3_access_key:
        client = storage.connect(
            settings.source_s3_url,
            settings.source_s3_region or settings.s3_region,
            settings.source_s3_access_key,
            settings.source_s3_secret_key,
        )
    bucket, key = bucket_and_key(url)
    try:
        with closing(client.get_object(Bucket=bucket, Key=key)["Body"]) as body:
            yield from body.iter_chunks(storage.READ_BYTES)
    except ClientError as error:
        message = (
            f"Could not read {url}: {error.response['Error'].get('Code')}. Check the bucket and "
            "the key, and that the farm's STENOFARM_SOURCE_S3_* credentials may read them."
        )
        raise PermanentError("fetch_failed", message) from error
    except BotoCoreError as error:
        if client is farm.storage.client:
            raise
        raise PermanentError("fetch_failed", f"Could not read {url}: {error}") from error
