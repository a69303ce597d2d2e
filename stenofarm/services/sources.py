"""Which buckets a tenant may read and write, and the size of the recordings that it may submit."""

import re

from stenofarm.errors import FarmError
from stenofarm.settings import DEFAULT_TENANT, Settings

# The key is taken as written, as the AWS command line takes it.
_BUCKET_URL = re.compile(r"(?i:s3)://([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])(?:/(.*))?")
_PREFIX_URL = re.compile(r"(?i:s3)://[^/]+(/|/.*/)?")
# A store's answers are XML, which cannot hold these.
UNUSABLE_CHARACTER = re.compile("[\0-\x1f\ud800-\udfff\ufffe\uffff]")
# It leaves room for a name within S3's 1,024 bytes.
MAX_PREFIX_BYTES = 900


def bucket_and_key(url: str) -> tuple[str, str]:
    if _PREFIX_URL.fullmatch(url):
        raise FarmError(
            "invalid_option",
            f"{url[:200]} is a bucket or a prefix, and one job cannot list it. Name a recording, "
            "as s3://bucket/key, or start a batch: POST /v1/batches.",
        )
    if (parts := _split(url)) is None:
        raise FarmError("invalid_option", "audio_url: write it as s3://bucket/key.")
    return parts


def bucket_and_prefix(url: str, field: str) -> tuple[str, str]:
    """Split a batch's URL. The prefix is as it was written, and may be empty."""
    if found := UNUSABLE_CHARACTER.search(url):
        message = f"{field}: a prefix cannot have the character U+{ord(found[0]):04X}."
        raise FarmError("invalid_option", message)
    parts = _split(url)
    if parts is None or len(parts[1].encode()) > MAX_PREFIX_BYTES:
        raise FarmError(
            "invalid_option",
            f"{field}: write it as s3://bucket/prefix, with no '..' and in at most "
            f"{MAX_PREFIX_BYTES} bytes.",
        )
    return parts


def _split(url: str) -> tuple[str, str] | None:
    match = _BUCKET_URL.fullmatch(url)
    # A proxy before the store might resolve `..` into another bucket.
    if match is None or ".." in (key := match[2] or "").split("/"):
        return None
    return match[1], key


def check_may_read(settings: Settings, tenant: str, bucket: str) -> None:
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


def check_may_write(settings: Settings, tenant: str, bucket: str) -> None:
    if bucket == settings.s3_bucket:
        message = f"{bucket} is the farm's own bucket. Give an output in another."
        raise FarmError("bucket_refused", message)
    if tenant != DEFAULT_TENANT and f"{tenant}:{bucket}" not in settings.output_buckets:
        raise FarmError(
            "bucket_refused",
            f"This key may not write to the bucket {bucket}. To allow it, the operator adds "
            f"{tenant}:{bucket} to STENOFARM_OUTPUT_BUCKETS.",
        )


def check_size(settings: Settings, size: int) -> None:
    if size > settings.max_upload_bytes:
        raise FarmError(
            "too_large",
            f"The recording is over {settings.max_upload_bytes} bytes. Compress or split it, or "
            "have the operator raise STENOFARM_MAX_UPLOAD_BYTES.",
        )
