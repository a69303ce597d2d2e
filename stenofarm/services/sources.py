"""Which recordings a tenant may submit: from which buckets, and of what size."""

import re

from stenofarm.errors import FarmError
from stenofarm.settings import DEFAULT_TENANT, Settings

# The key is taken as written, as the AWS command line takes it.
_BUCKET_URL = re.compile(r"(?i:s3)://([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])/(.+)")
_PREFIX_URL = re.compile(r"(?i:s3)://[^/]+(/|/.*/)?")


def bucket_and_key(url: str) -> tuple[str, str]:
    if _PREFIX_URL.fullmatch(url):
        raise FarmError(
            "invalid_option",
            f"{url[:200]} is a bucket or a prefix, and stenofarm cannot list one. Name each "
            "recording, as s3://bucket/key.",
        )
    match = _BUCKET_URL.fullmatch(url)
    # A proxy before the store might resolve `..` into another bucket.
    if match is None or ".." in match[2].split("/"):
        raise FarmError("invalid_option", "audio_url: write it as s3://bucket/key.")
    return match[1], match[2]


def check_bucket(settings: Settings, tenant: str, url: str) -> None:
    bucket, _ = bucket_and_key(url)
    if bucket == settings.s3_bucket:
        raise FarmError(
            "bucket_refused",
            f"{bucket} is the farm's own bucket. Put the recording in another, or upload it.",
        )
    if tenant != DEFAULT_TENANT and f"{tenant}:{bucket}" not in settings.source_buckets:
        raise FarmError(
            "bucket_refused",
            f"This key may not read the bucket {bucket}. To allow it, the operator adds "
            f"{tenant}:{bucket} to STENOFARM_SOURCE_BUCKETS.",
        )


def check_size(settings: Settings, size: int) -> None:
    if size > settings.max_upload_bytes:
        raise FarmError(
            "too_large",
            f"The recording is over {settings.max_upload_bytes} bytes. Compress or split it, or "
            "have the operator raise STENOFARM_MAX_UPLOAD_BYTES.",
        )
