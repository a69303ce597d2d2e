"""A tenant's own bucket, which a batch lists, reads and writes. Nothing here deletes an object."""

import io
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

from boto3.s3.transfer import TransferConfig
from botocore.exceptions import BotoCoreError, ClientError

from stenofarm.errors import FarmError, first_line
from stenofarm.services.outages import unavailable_service
from stenofarm.services.s3 import PART_BYTES, is_missing

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer
    from mypy_boto3_s3 import S3Client

MAX_KEY_BYTES = 1024
_MARKER = "stenofarm"
_ONE_PART_AT_A_TIME = TransferConfig(PART_BYTES, multipart_chunksize=PART_BYTES, use_threads=False)


class ListedObject(NamedTuple):
    key: str
    size: int
    etag: str


class ObjectHead(NamedTuple):
    etag: str
    # What `write` was given. It is empty for an object from elsewhere.
    marker: str


class Bucket:
    """Its methods raise `bucket_unusable` if the store refuses, and let an outage through."""

    def __init__(self, client: "S3Client", name: str) -> None:
        self._client, self.name = client, name

    def list_page(self, prefix: str, after: str, most: int) -> tuple[list[ListedObject], bool]:
        """Return objects whose keys follow `after`, and whether more follow those.

        Unlike a continuation token, a key stays valid however long its reader is away.
        """
        pages = self._client.get_paginator("list_objects_v2").paginate(
            Bucket=self.name,
            Prefix=prefix,
            PaginationConfig={"PageSize": most},
            **({"StartAfter": after} if after else {}),  # type: ignore[arg-type]
        )
        with self._explained("list", "s3:ListBucket"):
            # A page may be empty and still not be the last.
            for page in pages:
                if found := page.get("Contents"):
                    listed = [ListedObject(o["Key"], o["Size"], _bare(o["ETag"])) for o in found]
                    return listed, page["IsTruncated"]
        return [], False

    def find(self, key: str) -> ListedObject | None:
        """Describe an object as a listing does. Some stores give it another ETag in a HEAD."""
        found, _ = self.list_page(key, "", 1)
        return found[0] if found and found[0].key == key else None

    def head(self, key: str) -> ObjectHead | None:
        # Without the right to list, a missing object is denied too.
        with self._explained("read", "s3:GetObject and s3:ListBucket"):
            try:
                reply = self._client.head_object(Bucket=self.name, Key=key)
            except ClientError as error:
                if not is_missing(error):
                    raise
                return None
        metadata = {name.lower(): value for name, value in reply["Metadata"].items()}
        return ObjectHead(_bare(reply["ETag"]), metadata.get(_MARKER, ""))

    def get(self, key: str, part: range) -> bytes:
        wanted = f"bytes={part.start}-{part.stop - 1}"
        with self._explained("read", "s3:GetObject"):
            reply = self._client.get_object(Bucket=self.name, Key=key, Range=wanted)
            with closing(reply["Body"]) as body:
                return body.read()

    def write(self, key: str, blocks: Iterable[bytes], media_type: str, marker: str) -> None:
        """Store all of `blocks` as one object, or else leave any older one as it is."""
        content = io.BufferedReader(_BlockReader(blocks))
        headers = {"ContentType": media_type, "Metadata": {_MARKER: marker}}
        with self._explained("write to", "s3:PutObject"):
            self._client.upload_fileobj(
                content, self.name, key, headers, Config=_ONE_PART_AT_A_TIME
            )

    def check_writable(self, key: str) -> None:
        """Begin an upload and abort it. That needs the right to write, and leaves no object."""
        with self._explained("write to", "s3:PutObject"):
            upload_id = self._client.create_multipart_upload(Bucket=self.name, Key=key)["UploadId"]
        with suppress(ClientError):
            self._client.abort_multipart_upload(Bucket=self.name, Key=key, UploadId=upload_id)

    @contextmanager
    def _explained(self, verb: str, permission: str) -> Iterator[None]:
        try:
            yield
        except (ClientError, BotoCoreError) as error:
            if unavailable_service(error):
                raise
            code = error.response["Error"].get("Code") if isinstance(error, ClientError) else None
            advice = (
                "Check its name, or create it."
                if code == "NoSuchBucket"
                else f"The farm's STENOFARM_SOURCE_S3_* credentials need {permission} on it."
            )
            message = f"Cannot {verb} the bucket {self.name}: {code or first_line(error)}. {advice}"
            raise FarmError("bucket_unusable", message) from error


def _bare(etag: str) -> str:
    return etag.strip('"')


class _BlockReader(io.RawIOBase):
    """An iterable of blocks as a file."""

    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._blocks, self._rest = filter(None, blocks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        target, rest = memoryview(buffer), self._rest or memoryview(next(self._blocks, b""))
        size = min(len(target), len(rest))
        target[:size], self._rest = rest[:size], rest[size:]
        return size
