"""The S3-compatible store."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cached_property
from typing import TYPE_CHECKING

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

from stenofarm.settings import Settings

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_s3.type_defs import CompletedPartTypeDef

logger = logging.getLogger(__name__)

PART_BYTES = 8 * 2**20
READ_BYTES = 2**20


def connect(
    url: str | None, region: str, access_key: str | None, secret_key: str | None
) -> "S3Client":
    config = Config(
        signature_version="s3v4",
        s3={"addressing_style": "path" if url else "auto"},
        # Several stores mishandle the checksums that boto3 adds by default.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        connect_timeout=5,
        read_timeout=30,
        retries={"mode": "standard", "total_max_attempts": 3},
        max_pool_connections=64,
    )
    session = boto3.Session(access_key, secret_key, region_name=region)
    return session.client("s3", endpoint_url=url, config=config)


def status_of(error: ClientError) -> int:
    return error.response["ResponseMetadata"]["HTTPStatusCode"]


class Storage:
    def __init__(self, settings: Settings) -> None:
        self.bucket = settings.s3_bucket
        self._public_url = settings.s3_public_url
        self._access = (settings.s3_region, settings.s3_access_key, settings.s3_secret_key)
        self.client = connect(settings.s3_url, *self._access)

    @cached_property
    def signer(self) -> "S3Client":
        """For URLs that clients use. The host is part of what is signed."""
        return connect(self._public_url, *self._access) if self._public_url else self.client

    def check(self) -> None:
        self.client.head_bucket(Bucket=self.bucket)

    def create_bucket(self) -> None:
        try:
            self.check()
        except ClientError as error:
            if status_of(error) != 404:
                raise
            self.client.create_bucket(Bucket=self.bucket)

    def put(self, key: str, data: bytes | bytearray) -> None:
        self.client.put_object(Bucket=self.bucket, Key=key, Body=data)  # type: ignore[arg-type]

    def get(self, key: str, part: range | None = None) -> bytes:
        return b"".join(self.read(key, part))

    def read(self, key: str, part: range | None = None) -> Iterator[bytes]:
        """Ask for the object now, so that a failure comes before any byte is passed on."""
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
        self.client.copy({"Bucket": self.bucket, "Key": source}, self.bucket, key)

    def size(self, key: str) -> int | None:
        try:
            return self.client.head_object(Bucket=self.bucket, Key=key)["ContentLength"]
        except ClientError as error:
            if status_of(error) != 404:
                raise
            return None

    def erase_under(self, prefix: str) -> None:
        """Also the parts of objects that were never finished, which no listing of objects shows."""
        try:
            pages = self.client.get_paginator("list_multipart_uploads")
            for page in pages.paginate(Bucket=self.bucket, Prefix=prefix):
                for item in page.get("Uploads", ()):
                    with suppress(self.client.exceptions.NoSuchUpload):
                        self.client.abort_multipart_upload(
                            Bucket=self.bucket, Key=item["Key"], UploadId=item["UploadId"]
                        )
        except ClientError as error:
            if status_of(error) != 403:
                raise
            logger.warning("The store's key may not list or abort unfinished uploads, so they stay")
        self.delete_under(prefix)

    def delete_under(self, prefix: str) -> None:
        pages = self.client.get_paginator("list_objects_v2")
        for page in pages.paginate(Bucket=self.bucket, Prefix=prefix):
            if found := page.get("Contents"):
                reply = self.client.delete_objects(
                    Bucket=self.bucket,
                    Delete={"Objects": [{"Key": item["Key"]} for item in found], "Quiet": True},
                )
                if reply.get("Errors"):
                    raise OSError(f"The object store would not delete {reply['Errors'][0]}")


class Upload:
    """Writes an object of unknown size while holding one part of it in memory."""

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
        if self._upload_id is None:
            client.delete_object(Bucket=bucket, Key=self.key)
        else:
            client.abort_multipart_upload(Bucket=bucket, Key=self.key, UploadId=self._upload_id)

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
