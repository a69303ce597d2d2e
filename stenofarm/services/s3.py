"""The S3-compatible object store, and streaming writes and seekable reads of its objects."""

import base64
import hashlib
import io
import logging
import os
import re
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import urlsplit
from uuid import uuid4

import boto3
from boto3.s3.transfer import TransferConfig
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.exceptions import ClientError

from stenofarm.errors import FarmError
from stenofarm.services.disk import is_store_restarting
from stenofarm.settings import Addressing, Settings

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_s3.type_defs import CompletedPartTypeDef, ObjectIdentifierTypeDef

logger = logging.getLogger(__name__)

PART_BYTES = 8 * 2**20
READ_BYTES = 2**20
# Under a job's prefix, the key of the recording that a client uploads.
UPLOADED_AUDIO = "audio/upload"
BLOCK_BYTES = 2 * 2**20
# A demuxer may seek back and forth between an index and its data.
_CACHED_BLOCKS = 3
# The demuxers of several tracks are up to a second apart, which is 50 MB of a camera's video.
_CACHED_BLOCKS_MULTITRACK = 32

_DEFAULT_REGION = "us-east-1"
_MAX_COPY_BYTES = 5 * 2**30
_COPY_SECONDS = 600
_MAX_DELETES = 1000
_RESTART_POLL_SECONDS = 0.1
_AWS_HOST = re.compile(r"s3[.-](.+\.)?amazonaws\.com(\.cn)?")
# Alibaba OSS, Tencent COS and Huawei OBS refuse a bucket in the path.
_VIRTUAL_HOST = re.compile(r"(s3\.)?(oss|cos|obs)[.-].+\.(aliyuncs|myqcloud|myhuaweicloud)\.com")
_TRANSIENT_CODES = frozenset(
    {"InternalError", "RequestTimeout", "ServiceUnavailable", "SlowDown", "TooManyRequests"}
    | {"RequestLimitExceeded", "RequestThrottled", "Throttling", "ThrottlingException"}
)


@dataclass(frozen=True)
class S3Config:
    """How to reach a store. Without a `url` it is AWS, and without keys boto3 finds its own."""

    url: str | None
    region: str | None
    addressing: Addressing
    access_key: str | None
    secret_key: str | None = field(repr=False)

    @classmethod
    def for_own_store(cls, settings: Settings) -> "S3Config":
        s = settings
        return cls(s.s3_url, s.s3_region, s.s3_addressing, s.s3_access_key, s.s3_secret_key)

    @classmethod
    def for_sources(cls, settings: Settings) -> "S3Config":
        """Return the config for `s3://` URLs. Each setting defaults to that of the farm's store."""
        own, url = cls.for_own_store(settings), settings.source_s3_url
        if url and own.url and _is_aws(url) and not _is_aws(own.url):
            # Another store's keys and region mean nothing to AWS, where a role may apply.
            own = cls(url, None, "auto", None, None)
        return cls(
            url or own.url,
            settings.source_s3_region or own.region,
            settings.source_s3_addressing or own.addressing,
            settings.source_s3_access_key or own.access_key,
            settings.source_s3_secret_key or own.secret_key,
        )

    def connect(self, read_seconds: float = 30) -> "S3Client":
        session = boto3.Session(self.access_key, self.secret_key)
        # boto3's own settings may name an endpoint too.
        url = self.url or session.client("s3", _DEFAULT_REGION).meta.endpoint_url
        region, addressing = self.region, self.addressing
        if _is_aws(url):
            region = region or os.environ.get("AWS_REGION") or session.region_name
        if addressing == "auto":
            # boto3's own "auto" signs URLs for the global host, which newer regions refuse:
            # https://github.com/boto/boto3/issues/3015
            is_virtual = _is_aws(url) or _VIRTUAL_HOST.fullmatch(urlsplit(url).hostname or "")
            addressing = "virtual" if is_virtual else "path"
        config = Config(
            signature_version="s3v4",
            s3={"addressing_style": addressing},
            # Several stores mishandle the checksums that boto3 adds by default.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            connect_timeout=5,
            read_timeout=read_seconds,
            retries={"mode": "standard", "total_max_attempts": 3},
            max_pool_connections=64,
        )
        client = session.client(
            "s3", region or _DEFAULT_REGION, endpoint_url=self.url, config=config
        )
        client.meta.events.register("before-sign.s3.DeleteObjects", _use_content_md5)
        return client


def _is_aws(url: str) -> bool:
    return bool(_AWS_HOST.fullmatch(urlsplit(url).hostname or ""))


def _use_content_md5(request: AWSRequest, **_: object) -> None:
    """Replace boto3's CRC32, which not every store takes for a bulk delete."""
    del request.headers["x-amz-checksum-crc32"], request.headers["x-amz-sdk-checksum-algorithm"]
    del request.headers["Content-MD5"]
    digest = hashlib.md5(request.data or b"", usedforsecurity=False).digest()
    request.headers["Content-MD5"] = base64.b64encode(digest).decode()


def _wait_out_restart(data_disk: Path, caught_exception: object, **_: object) -> float | None:
    """Return boto3's delay before a retry, while `up` restarts the store to free space."""
    return _RESTART_POLL_SECONDS if caught_exception and is_store_restarting(data_disk) else None


def _status(error: ClientError) -> int:
    return error.response["ResponseMetadata"]["HTTPStatusCode"]


def _error_code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


def is_transient(error: ClientError) -> bool:
    """Return whether the store is throttling or failing, so that a retry may succeed."""
    status = _status(error)
    return _error_code(error) in _TRANSIENT_CODES or status in (408, 429) or 500 <= status != 501


def is_missing(error: Exception) -> bool:
    return isinstance(error, ClientError) and _status(error) == 404


def _is_unsupported(error: ClientError) -> bool:
    return _status(error) in (405, 501) or _error_code(error) == "NotImplemented"


def _is_denied(error: ClientError) -> bool:
    return _status(error) == 403 or _error_code(error) == "AccessDenied"


class Storage:
    def __init__(self, settings: Settings) -> None:
        self.bucket = settings.s3_bucket
        self._public_url = settings.s3_public_url
        self._config = S3Config.for_own_store(settings)
        self.client = self._config.connect()
        self._region = self.client.meta.region_name
        self._signers: dict[str, S3Client] = {}
        self._has_versions = True
        if _is_aws(self.client.meta.endpoint_url):
            self.client.meta.events.register("response-received.s3", self._note_region)
        if settings.data_disk:
            waiting = partial(_wait_out_restart, settings.data_disk)
            self.client.meta.events.register_first("needs-retry.s3", waiting)  # type: ignore[arg-type]

    @property
    def signer(self) -> "S3Client":
        """The client that presigns URLs. A signature covers the host and the bucket's region."""
        region, url = self._region, self._public_url or self._config.url
        if url == self._config.url and region == self.client.meta.region_name:
            return self.client
        if region not in self._signers:
            self._signers[region] = replace(self._config, url=url, region=region).connect()
        return self._signers[region]

    def _note_region(self, parsed_response: dict[str, Any] | None, **_: object) -> None:
        """Record the bucket's region. boto3 follows AWS's redirect, but a presigned URL cannot."""
        if reply := parsed_response:
            named = reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
            self._region = named or reply.get("Error", {}).get("Region") or self._region

    @cached_property
    def _copier(self) -> "S3Client":
        """A client with a long timeout, as some stores send nothing until a copy is done."""
        return self._config.connect(_COPY_SECONDS)

    def check(self) -> None:
        self.client.head_bucket(Bucket=self.bucket)

    def probe(self) -> bool:
        """Write, list, read and erase an object. Return whether the bucket is versioned."""
        prefix = f"jobs/doctor-{uuid4().hex}/"
        key, data = f"{prefix}probe", b"probe"
        version = self.client.put_object(Bucket=self.bucket, Key=key, Body=data).get("VersionId")
        try:
            is_kept = self.keys_under(prefix) == [key] and self.get(key) == data
        finally:
            has_markers = self._delete(prefix, lambda _: True)
        if not is_kept:
            raise FarmError("bad_setting", "The store did not give back what was written.")
        if has_markers or self.keys_under(prefix):
            raise FarmError(
                "bad_setting",
                f"What is deleted stays in the bucket {self.bucket}, as {key} has. Allow its key "
                "s3:ListBucketVersions and s3:DeleteObjectVersion, and turn Object Lock off.",
            )
        self._abort_uploads(prefix)
        return self._has_versions and version not in (None, "null")

    def create_bucket(self) -> None:
        try:
            self.check()
        except ClientError as error:
            if not is_missing(error):
                raise
            with suppress(self.client.exceptions.BucketAlreadyOwnedByYou):
                self._create_bucket()

    def _create_bucket(self) -> None:
        if self._region != _DEFAULT_REGION:
            location: Any = {"LocationConstraint": self._region}
            try:
                self.client.create_bucket(Bucket=self.bucket, CreateBucketConfiguration=location)
                return
            except ClientError as error:
                # Some stores have a region to sign for, but no location of that name.
                if _status(error) != 400:
                    raise
        self.client.create_bucket(Bucket=self.bucket)

    def allow_uploads_from(self, origins: Sequence[str]) -> None:
        """Add the CORS rules that pages on these origins need to send parts to presigned URLs.

        The bucket's other rules are kept. A rule grants nothing without a signature.
        """
        try:
            rules = self._cors_rules()
            allowed = {
                origin
                for rule in rules
                if "PUT" in rule["AllowedMethods"] and "*" in rule.get("AllowedHeaders", ())
                for origin in rule["AllowedOrigins"]
            }
            # One rule each, as Garage would name all of a rule's origins in its answer.
            added = [
                {"AllowedOrigins": [origin], "AllowedMethods": ["PUT"], "AllowedHeaders": ["*"]}
                for origin in origins
                if allowed.isdisjoint((origin, "*"))
            ]
            if added:
                configuration: Any = {"CORSRules": rules + added}
                self.client.put_bucket_cors(Bucket=self.bucket, CORSConfiguration=configuration)
        except ClientError as error:
            if is_transient(error):
                raise
            logger.warning(
                "The store refused the bucket's CORS rules (%s). For resumable uploads from a web "
                "page, have it allow PUT from STENOFARM_CORS_ORIGINS",
                _error_code(error),
            )

    def _cors_rules(self) -> list[Any]:
        try:
            return self.client.get_bucket_cors(Bucket=self.bucket).get("CORSRules", [])
        except ClientError as error:
            if is_missing(error):
                return []
            raise

    def put(self, key: str, data: bytes | bytearray) -> None:
        self.client.put_object(Bucket=self.bucket, Key=key, Body=data)  # type: ignore[arg-type]

    def get(self, key: str, part: range | None = None) -> bytes:
        return b"".join(self.read(key, part))

    def read(self, key: str, part: range | None = None) -> Iterator[bytes]:
        """Stream an object. The request is made now, so that it fails before any byte is used."""
        if part is None:
            body = self.client.get_object(Bucket=self.bucket, Key=key)["Body"]
        else:
            wanted = f"bytes={part.start}-{part.stop - 1}"
            body = self.client.get_object(Bucket=self.bucket, Key=key, Range=wanted)["Body"]

        def blocks() -> Iterator[bytes]:
            with closing(body):
                yield from body.iter_chunks(READ_BYTES)

        return blocks()

    def copy(self, source: str, key: str) -> None:
        """Copy in one request if S3 allows it, since Google's store cannot copy parts."""
        config = TransferConfig(multipart_threshold=_MAX_COPY_BYTES + 1)
        self._copier.copy({"Bucket": self.bucket, "Key": source}, self.bucket, key, Config=config)

    def size(self, key: str) -> int | None:
        try:
            return self.client.head_object(Bucket=self.bucket, Key=key)["ContentLength"]
        except ClientError as error:
            if not is_missing(error):
                raise
            return None

    def erase_under(self, prefix: str, keep: Container[str | None] = ()) -> None:
        """Delete a prefix's objects but those to `keep`, and its unfinished multipart uploads."""
        try:
            self._abort_uploads(prefix)
            # MinIO lists them only by their whole key: https://github.com/minio/minio/issues/20989
            self._abort_uploads(prefix + UPLOADED_AUDIO)
        except ClientError as error:
            if not (_is_denied(error) or _is_unsupported(error)):
                raise
            logger.warning("The store's key may not list or abort unfinished uploads, so they stay")
        self._delete(prefix, lambda key: key not in keep)

    def delete_under(self, prefix: str) -> None:
        """Delete each object with this prefix, with all of its versions and delete markers."""
        self._delete(prefix, lambda _: True)

    def delete(self, key: str) -> None:
        self._delete(key, lambda found: found == key)

    def keys_under(self, prefix: str) -> list[str]:
        pages = self.client.get_paginator("list_objects_v2")
        return [
            item["Key"]
            for page in pages.paginate(Bucket=self.bucket, Prefix=prefix)
            for item in page.get("Contents", ())
        ]

    def versions_under(self, prefix: str) -> "list[ObjectIdentifierTypeDef]":
        """List versions and delete markers. Not every store can, and not every key may."""
        pages = self.client.get_paginator("list_object_versions")
        return [
            {"Key": item["Key"], "VersionId": item.get("VersionId") or "null"}
            for page in pages.paginate(Bucket=self.bucket, Prefix=prefix)
            for item in (*page.get("Versions", ()), *page.get("DeleteMarkers", ()))
        ]

    def _abort_uploads(self, prefix: str) -> None:
        pages = self.client.get_paginator("list_multipart_uploads")
        for page in pages.paginate(Bucket=self.bucket, Prefix=prefix):
            for item in page.get("Uploads", ()):
                with suppress(self.client.exceptions.NoSuchUpload):
                    self.client.abort_multipart_upload(
                        Bucket=self.bucket, Key=item["Key"], UploadId=item["UploadId"]
                    )

    def _delete(self, prefix: str, matches: Callable[[str], bool]) -> bool:
        """Delete versions, and then by key whatever is still listed. Return whether any stay."""
        try:
            if self._has_versions:
                self._remove([v for v in self.versions_under(prefix) if matches(v["Key"])])
        except ClientError as error:
            if _is_unsupported(error):
                self._has_versions = False
            elif is_transient(error):
                raise
        has_markers = self._remove(
            [{"Key": key} for key in self.keys_under(prefix) if matches(key)]
        )
        if has_markers:
            logger.warning(
                "The bucket keeps versions that its key could not list or delete, so deleted data "
                "stays. Run: stenofarm doctor"
            )
        return has_markers

    def _remove(self, objects: "Sequence[ObjectIdentifierTypeDef]") -> bool:
        """Delete objects in bulk. Return whether the store answered with a delete marker."""
        batches = (objects[i : i + _MAX_DELETES] for i in range(0, len(objects), _MAX_DELETES))
        deleted: list[Any] = []
        for batch in batches:
            try:
                reply = self.client.delete_objects(Bucket=self.bucket, Delete={"Objects": batch})
            except ClientError as error:
                if not _is_unsupported(error):
                    raise
                deleted += (self._remove_one(item) for item in batch)
                continue
            deleted += reply.get("Deleted", ())
            for failure in reply.get("Errors", ()):
                # Another process may have got there first.
                if failure.get("Code") not in ("NoSuchKey", "NoSuchVersion"):
                    answer: Any = {"Error": failure, "ResponseMetadata": reply["ResponseMetadata"]}
                    raise ClientError(answer, "DeleteObjects")
        return any(item.get("DeleteMarker") for item in deleted)

    def _remove_one(self, item: Any) -> Any:
        return self.client.delete_object(Bucket=self.bucket, **item)


class ObjectWriter:
    """Writes an object of unknown size as a multipart upload, with one part in memory."""

    def __init__(self, storage: Storage, key: str) -> None:
        self.key = key
        self.size = 0
        self._storage = storage
        self._digest = hashlib.sha256()
        self._buffer = bytearray()
        self._upload_id: str | None = None
        self._parts: list[CompletedPartTypeDef] = []

    @property
    def sha256(self) -> str:
        return self._digest.hexdigest()

    def write(self, data: bytes) -> None:
        self.size += len(data)
        self._digest.update(data)
        rest = memoryview(data)
        while rest:
            # Some stores demand parts of one size.
            room = PART_BYTES - len(self._buffer)
            self._buffer += rest[:room]
            rest = rest[room:]
            if len(self._buffer) == PART_BYTES:
                self._send_part()

    def finish(self) -> None:
        if self._upload_id is None:
            self._storage.put(self.key, self._buffer)
            return
        if self._buffer:
            self._send_part()
        self._storage.client.complete_multipart_upload(
            Bucket=self._storage.bucket,
            Key=self.key,
            UploadId=self._upload_id,
            MultipartUpload={"Parts": self._parts},
        )
        self._upload_id = None

    def discard(self) -> None:
        client, bucket = self._storage.client, self._storage.bucket
        if self._upload_id is not None:
            # It may have been completed, and only the answer lost.
            with suppress(client.exceptions.NoSuchUpload):
                client.abort_multipart_upload(Bucket=bucket, Key=self.key, UploadId=self._upload_id)
        self._storage.delete(self.key)

    def _send_part(self) -> None:
        client, bucket = self._storage.client, self._storage.bucket
        if self._upload_id is None:
            started = client.create_multipart_upload(Bucket=bucket, Key=self.key)
            self._upload_id = started["UploadId"]
        number = len(self._parts) + 1
        reply = client.upload_part(
            Bucket=bucket,
            Key=self.key,
            UploadId=self._upload_id,
            PartNumber=number,
            Body=self._buffer,  # type: ignore[arg-type]
        )
        self._parts.append({"PartNumber": number, "ETag": reply["ETag"]})
        self._buffer.clear()


class RangeSource(Protocol):
    def get(self, key: str, part: range) -> bytes: ...


class ObjectReader(io.RawIOBase):
    """An object as a seekable file, read by range requests, so that decoding needs no disk."""

    def __init__(self, storage: RangeSource, key: str, size: int) -> None:
        self._storage, self._key, self._size = storage, key, size
        self._position = self._blocks_hashed = 0
        self._digest = hashlib.sha256()
        self._block = lru_cache(_CACHED_BLOCKS)(self._fetch)

    def enlarge_cache(self) -> None:
        """Enlarge the cache, so that several tracks' demuxers fetch each block only once."""
        self._block = lru_cache(_CACHED_BLOCKS_MULTITRACK)(self._fetch)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        self._position = max(origin + offset, 0)
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        if self._position >= self._size:
            return 0
        number, start = divmod(self._position, BLOCK_BYTES)
        target = memoryview(buffer)
        data = memoryview(self._block(number))[start : start + len(target)]
        target[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._block.cache_clear()
        super().close()

    def sha256(self, on_progress: Callable[[], None]) -> str:
        """Return the object's digest, fetching only the blocks that were not read in order."""
        while self._blocks_hashed * BLOCK_BYTES < self._size:
            self._fetch(self._blocks_hashed)
            on_progress()
        return self._digest.hexdigest()

    def _fetch(self, number: int) -> bytes:
        start = number * BLOCK_BYTES
        block = self._storage.get(self._key, range(start, min(start + BLOCK_BYTES, self._size)))
        if number == self._blocks_hashed:
            self._digest.update(block)
            self._blocks_hashed += 1
        return block
