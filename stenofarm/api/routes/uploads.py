"""Resumable uploads, which go straight to the store."""

import re
from contextlib import suppress
from math import ceil
from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import AfterValidator, BaseModel, Field

from stenofarm.api.auth import Tenant, TheFarm
from stenofarm.api.jobs.receive import kept_filename
from stenofarm.api.jobs.submit import Admission, Audio, upload_expired, upload_used
from stenofarm.errors import FarmError, LimitError
from stenofarm.farm import Farm
from stenofarm.models import jobs, quotas, tables, uploads
from stenofarm.models.database import Session
from stenofarm.models.tables import MultipartUpload
from stenofarm.schemas import responses
from stenofarm.schemas.request import JobRequest
from stenofarm.services import objects
from stenofarm.services.disk import require_free_space
from stenofarm.services.s3 import PART_BYTES, Storage
from stenofarm.services.sources import check_size

# MERGED FROM parts:
# An upload's parts, as the store knows them.

URL_SECONDS = 3600
# One answer has a URL for each.
MAX_PARTS = 1000


def part_bytes(size: int) -> int:
    return max(PART_BYTES, ceil(size / MAX_PARTS))


class Parts:
    def __init__(self, storage: Storage, upload: MultipartUpload) -> None:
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

    def missing(self) -> list[responses.UploadPart] | None:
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

    def _part(self, number: int) -> responses.UploadPart:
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
        return responses.UploadPart(number=number, offset=extent.start, size=len(extent), url=url)


# MERGED FROM uploads:

router = APIRouter(prefix="/v1/uploads")

MAX_UNFINISHED = 1000


class UploadRequest(BaseModel, extra="forbid"):
    size: int = Field(gt=0, description="In bytes.")
    filename: Annotated[str, AfterValidator(kept_filename)] | None = None
    sha256: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$"), AfterValidator(str.lower)] | None = (
        Field(None, description="It is checked, and asking again with it resumes the upload.")
    )


@router.post("", status_code=201)
def begin_upload(
    farm: TheFarm, tenant: Tenant, request: UploadRequest, response: Response
) -> responses.Upload:
    check_size(farm.settings, request.size)
    upload = _find_or_add(farm, tenant, request)
    response.headers["Location"] = f"/v1/uploads/{upload.id}"
    return _view(farm, upload)


@router.get("/{upload_id}")
def get_upload(farm: TheFarm, tenant: Tenant, upload_id: str) -> responses.Upload:
    return _view(farm, own_upload(farm, tenant, upload_id))


@router.delete("/{upload_id}", status_code=204)
def abandon_upload(farm: TheFarm, tenant: Tenant, upload_id: str) -> None:
    _abandon(farm, own_upload(farm, tenant, upload_id))


def submit_upload(admission: Admission, request: JobRequest) -> responses.Job:
    farm = admission.farm
    upload = own_upload(farm, admission.tenant, request.upload_id or "")
    identity = upload.sha256 or upload.id
    audio = Audio(upload.job_id, upload.filename, upload.size, identity, None, upload.sha256)
    if first := admission.earlier(request, audio):
        return first
    resolved = admission.resolve(request)
    admission.check_room()
    if absent := Parts(farm.storage, upload).join():
        raise FarmError(
            "upload_incomplete",
            f"{absent} part(s) of the upload are missing. GET /v1/uploads/{upload.id} lists them.",
        )
    return admission.record(request, resolved, audio)


def _find_or_add(farm: Farm, tenant: str, request: UploadRequest) -> MultipartUpload:
    with farm.database.transaction() as session:
        uploads.lock_tenant_uploads(session, tenant)
        begun = request.sha256 and uploads.find_resumable(
            session, tenant, request.sha256, request.size
        )
        if begun:
            begun.filename = request.filename
            return begun
        check_unfinished(session, tenant)
        upload = add_upload(farm, session, tenant, tables.new_id("job"), **request.model_dump())
        # Parts go straight to the store, so room is set aside for as long as their URLs last.
        with_urls = max(farm.settings.upload_expiry_seconds - URL_SECONDS, 0)
        require_free_space(farm.settings, uploads.expected_bytes(session, with_urls) + request.size)
        return upload


def check_unfinished(session: Session, tenant: str) -> None:
    if uploads.count_unfinished(session, tenant) >= MAX_UNFINISHED:
        message = f"This tenant has {MAX_UNFINISHED} unfinished uploads. Finish or delete some."
        raise LimitError("queue_full", message, quotas.QUEUE_RETRY_SECONDS)


def add_upload(
    farm: Farm, session: Session, tenant: str, job_id: str, size: int, **columns: object
) -> MultipartUpload:
    most = quotas.storage_limit(session, tenant, farm.settings)
    quotas.check_storage(session, tenant, most, size)
    upload = MultipartUpload(
        id=tables.new_id("upl"),
        tenant=tenant,
        job_id=job_id,
        size=size,
        part_bytes=part_bytes(size),
        multipart_id=None,
        **columns,
    )
    session.add(upload)
    uploads.register_orphan(session, job_id, farm.settings.upload_expiry_seconds)
    return upload


def own_upload(farm: Farm, tenant: str, upload_id: str) -> MultipartUpload:
    """Another tenant's upload looks the same as one that does not exist."""
    with farm.database.transaction() as session:
        if re.fullmatch(tables.ID_PATTERN, upload_id) and (
            own := uploads.find(session, tenant, upload_id)
        ):
            return own
    message = f"There is no upload {upload_id!r}. It may have expired: upload the file again."
    raise FarmError("not_found", message)


def _view(farm: Farm, upload: MultipartUpload) -> responses.Upload:
    with farm.database.transaction() as session:
        expiry = uploads.extend_orphan(session, upload.job_id, farm.settings.upload_expiry_seconds)
        if expiry is None:
            is_used = jobs.find(session, upload.job_id) is not None
            raise upload_used(upload.job_id) if is_used else upload_expired()
    if upload.multipart_id is None:
        name = Parts(farm.storage, upload).begin()
        with farm.database.transaction() as session:
            upload.multipart_id = uploads.set_multipart_id(session, upload, name)
    missing = Parts(farm.storage, upload).missing() if upload.multipart_id else None
    if missing is None:
        _abandon(farm, upload)
        raise upload_expired()
    if missing:
        require_free_space(farm.settings, sum(part.size for part in missing))
    return responses.Upload(id=upload.id, size=upload.size, expires_at=expiry, missing=missing)


def _abandon(farm: Farm, upload: MultipartUpload) -> None:
    with farm.database.transaction() as session:
        if not uploads.expire_orphan(session, upload.job_id):
            raise upload_used(upload.job_id)
    # The dispatcher repeats this, so the parts are erased even if the store is away now.
    with suppress(Exception):
        farm.storage.erase_under(objects.job_prefix(upload.job_id))
