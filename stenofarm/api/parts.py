"""An upload's parts, as the store knows them."""

from contextlib import suppress
from math import ceil

from stenofarm import objects, schemas
from stenofarm.models.tables import PartedUpload
from stenofarm.storage import PART_BYTES, Storage

URL_SECONDS = 3600
# One answer has a URL for each.
MAX_PARTS = 1000


def part_bytes(size: int) -> int:
    return max(PART_BYTES, ceil(size / MAX_PARTS))


class Parts:
    def __init__(self, storage: Storage, upload: PartedUpload) -> None:
        self._storage, self._upload = storage, upload
        self._bucket, self._key = storage.bucket, objects.audio_key(upload.job_id)
        self._id = upload.multipart_id or ""
        starts = range(0, upload.size, upload.part_bytes)
        self._extents = {
            number: range(start, min(start + upload.part_bytes, upload.size))
            for number, start in enumerate(starts, 1)
        }

    def begin(self) -> str:
        started = self._storage.client.create_multipart_upload(Bucket=self._bucket, Key=self._key)
        return started["UploadId"]

    def missing(self) -> list[schemas.UploadPart] | None:
        """Give None if the store has dropped the upload."""
        if (tags := self._tags()) is None:
            return [] if self._is_joined() else None
        return [self._part(number) for number in self._extents if number not in tags]

    def join(self) -> int:
        """Make one object of them if all are there. Give the number that are not."""
        client, tags = self._storage.client, self._tags()
        if tags is not None:
            if absent := len(self._extents) - len(tags):
                return absent
            # Another request may get there first.
            with suppress(client.exceptions.NoSuchUpload):
                client.complete_multipart_upload(
                    Bucket=self._bucket,
                    Key=self._key,
                    UploadId=self._id,
                    MultipartUpload={"Parts": [{"PartNumber": n, "ETag": tags[n]} for n in tags]},
                )
        return 0 if self._is_joined() else len(self._extents)

    def _is_joined(self) -> bool:
        return self._storage.size(self._key) == self._upload.size

    def _tags(self) -> dict[int, str] | None:
        """Of the parts that are whole. None once they have been joined or dropped."""
        client = self._storage.client
        if not self._id:
            return {}
        pages = client.get_paginator("list_parts")
        try:
            return {
                part["PartNumber"]: part["ETag"]
                for page in pages.paginate(Bucket=self._bucket, Key=self._key, UploadId=self._id)
                for part in page.get("Parts", ())
                if part["Size"] == len(self._extents[part["PartNumber"]])
            }
        except client.exceptions.NoSuchUpload:
            return None

    def _part(self, number: int) -> schemas.UploadPart:
        extent = self._extents[number]
        # The length is signed too, so that no URL can store more than was declared.
        signed = {
            "Bucket": self._bucket,
            "Key": self._key,
            "UploadId": self._id,
            "PartNumber": number,
            "ContentLength": len(extent),
        }
        url = self._storage.signer.generate_presigned_url("upload_part", signed, URL_SECONDS)
        return schemas.UploadPart(number=number, offset=extent.start, size=len(extent), url=url)
