"""Uploads that come before their job: resumable ones in presigned parts, and raw bodies."""

import re
from contextlib import suppress
from dataclasses import replace
from math import ceil

from botocore.exceptions import ClientError
from fastapi import Request

from stenofarm.api.aio import run_query
from stenofarm.api.auth import Account
from stenofarm.api.jobs.receive import IncomingUpload
from stenofarm.api.jobs.submit import (
    JobSubmitter,
    ResolvedOptions,
    StoredAudio,
    upload_expired,
    upload_used,
)
from stenofarm.errors import FarmError, LimitError
from stenofarm.farm import Farm
from stenofarm.models import jobs, quotas, tables, uploads
from stenofarm.models.database import Session
from stenofarm.models.tables import MultipartUpload
from stenofarm.schemas import responses
from stenofarm.schemas.request import JobRequest
from stenofarm.services import objects
from stenofarm.services.disk import require_free_space
from stenofarm.services.s3 import PART_BYTES, Storage, is_missing

URL_SECONDS = 3600
# One response has a presigned URL for each.
MAX_PARTS = 1000
MAX_UNFINISHED = 1000


def find_or_add_upload(
    farm: Farm, tenant: str, size: int, filename: str | None, sha256: str | None
) -> MultipartUpload:
    """Start a resumable upload, or return the unfinished one with the same SHA-256 and size."""
    with farm.database.transaction() as session:
        uploads.lock_tenant_uploads(session, tenant)
        existing = sha256 and uploads.find_resumable(session, tenant, sha256, size)
        if existing:
            existing.filename = filename
            return existing
        _check_unfinished(session, tenant)
        upload = _add_upload(
            farm, session, tenant, tables.new_id("job"), size, filename=filename, sha256=sha256
        )
        # Parts go straight to the store, so room is set aside for as long as their URLs last.
        with_urls = max(farm.settings.upload_expiry_seconds - URL_SECONDS, 0)
        require_free_space(farm.settings, uploads.expected_bytes(session, with_urls) + size)
        return upload


def require_upload(farm: Farm, tenant: str, upload_id: str) -> MultipartUpload:
    """Return a tenant's upload. Another tenant's looks like one that does not exist."""
    with farm.database.transaction() as session:
        is_id = re.fullmatch(tables.ID_PATTERN, upload_id)
        if is_id and (upload := uploads.find(session, tenant, upload_id)):
            return upload
    message = f"There is no upload {upload_id!r}. It may have expired: upload the file again."
    raise FarmError("not_found", message)


def refresh_upload(farm: Farm, upload: MultipartUpload) -> responses.Upload:
    """Extend an upload's expiry, and return it with presigned URLs for its missing parts."""
    with farm.database.transaction() as session:
        expiry = uploads.extend_orphan(session, upload.job_id, farm.settings.upload_expiry_seconds)
        if expiry is None:
            is_used = jobs.find(session, upload.job_id) is not None
            raise upload_used(upload.job_id) if is_used else upload_expired()
    if upload.multipart_id is None:
        name = UploadParts(farm.storage, upload).begin()
        with farm.database.transaction() as session:
            upload.multipart_id = uploads.set_multipart_id(session, upload, name)
    missing = UploadParts(farm.storage, upload).missing() if upload.multipart_id else None
    if missing is None:
        discard_upload(farm, upload)
        raise upload_expired()
    if missing:
        require_free_space(farm.settings, sum(part.size for part in missing))
    return responses.Upload(id=upload.id, size=upload.size, expires_at=expiry, missing=missing)


def discard_upload(farm: Farm, upload: MultipartUpload) -> None:
    with farm.database.transaction() as session:
        if not uploads.expire_orphan(session, upload.job_id):
            raise upload_used(upload.job_id)
    # The dispatcher repeats this, so the parts are erased even if the store is down now.
    with suppress(Exception):
        farm.storage.erase_under(objects.job_prefix(upload.job_id))


def submit_upload(submitter: JobSubmitter, request: JobRequest) -> responses.Job:
    """Complete a resumable upload, and create its job."""
    farm = submitter.farm
    upload = require_upload(farm, submitter.tenant, request.upload_id or "")
    identity = upload.sha256 or upload.id
    audio = StoredAudio(upload.job_id, upload.filename, upload.size, identity, None, upload.sha256)
    if original := submitter.find_duplicate(request, audio):
        return original
    resolved = submitter.resolve(request)
    submitter.check_queue_limit()
    if missing := UploadParts(farm.storage, upload).complete():
        with farm.database.transaction() as session:
            # Its job has erased the recording.
            if jobs.job_exists(session, upload.job_id):
                raise upload_used(upload.job_id)
        raise FarmError(
            "upload_incomplete",
            f"{missing} part(s) of the upload are missing. GET /v1/uploads/{upload.id} lists them.",
        )
    return submitter.create_job(request, resolved, audio)


async def receive_upload(http: Request, farm: Farm, caller: Account) -> str:
    """Store a request's raw body as a finished upload, and return the upload's id."""
    incoming = IncomingUpload(farm, caller)

    def check_limits() -> None:
        with farm.database.transaction() as session:
            _check_unfinished(session, caller.tenant)

    def add(session: Session) -> str:
        return _add_upload(farm, session, caller.tenant, audio.job_id, size=audio.size).id

    audio = await incoming.receive_body(http, check_limits)
    async with incoming.discard_on(Exception):
        return await run_query(farm, add)


def submit_reusable_upload(submitter: JobSubmitter, request: JobRequest) -> responses.Job:
    """Make a job of an upload from `receive_upload`, or of a copy if another job has it already."""
    resolved = submitter.resolve(request)
    uploaded = require_upload(submitter.farm, submitter.tenant, request.upload_id or "")
    if submitter.farm.storage.size(objects.audio_key(uploaded.job_id)) is None:
        _require_copyable(submitter.farm, uploaded.job_id)
        raise upload_expired()
    audio = StoredAudio(uploaded.job_id, uploaded.filename, uploaded.size, uploaded.id)
    try:
        return submitter.create_job(request, resolved, audio)
    except FarmError as error:
        if error.code != "upload_used":
            raise
    return _submit_copy(submitter, request, resolved, audio)


def _submit_copy(
    submitter: JobSubmitter, request: JobRequest, resolved: ResolvedOptions, audio: StoredAudio
) -> responses.Job:
    """Copy the recording, since each job owns its own."""
    _require_copyable(submitter.farm, audio.job_id)
    submitter.check_queue_limit()
    incoming = IncomingUpload(submitter.farm, submitter.caller)
    incoming.begin(audio.size)
    try:
        submitter.farm.storage.copy(objects.audio_key(audio.job_id), incoming.upload.key)
    except ClientError as error:
        # The job that owned it has just been deleted.
        if is_missing(error):
            raise upload_expired() from None
        raise
    return submitter.create_job(request, resolved, replace(audio, job_id=incoming.job_id))


def _require_copyable(farm: Farm, job_id: str) -> None:
    """Refuse the upload of a job that is not to keep it, even while it is still in the store."""
    with farm.database.transaction() as session:
        owner = jobs.find(session, job_id)
    if owner is None:
        raise upload_expired()
    if owner.options.erases_recording or owner.audio_erased_at:
        raise FarmError(
            "audio_erased",
            f"This upload has become {job_id}, whose original recording is not kept. Upload the "
            "recording again.",
        )


def _check_unfinished(session: Session, tenant: str) -> None:
    if uploads.count_unfinished(session, tenant) >= MAX_UNFINISHED:
        message = f"This tenant has {MAX_UNFINISHED} unfinished uploads. Finish or delete some."
        raise LimitError("queue_full", message, quotas.QUEUE_RETRY_SECONDS)


def _add_upload(
    farm: Farm, session: Session, tenant: str, job_id: str, size: int, **columns: object
) -> MultipartUpload:
    limit = quotas.storage_limit(session, tenant, farm.settings)
    quotas.check_storage(session, tenant, limit, size)
    upload = MultipartUpload(
        id=tables.new_id("upl"),
        tenant=tenant,
        job_id=job_id,
        size=size,
        part_bytes=max(PART_BYTES, ceil(size / MAX_PARTS)),
        multipart_id=None,
        **columns,
    )
    session.add(upload)
    uploads.register_orphan(session, job_id, farm.settings.upload_expiry_seconds)
    return upload


class UploadParts:
    """The S3 multipart upload behind a resumable upload."""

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
        """Return the parts still to be sent, or None if the store has dropped the upload."""
        if (tags := self._etags()) is None:
            return [] if self._is_complete() else None
        return [self._part(number) for number in self._extents if number not in tags]

    def complete(self) -> int:
        """Join the parts into one object if all are there. Return the number that are missing."""
        client, tags = self._storage.client, self._etags()
        if tags is not None:
            if missing := len(self._extents) - len(tags):
                return missing
            # Another request may get there first.
            with suppress(client.exceptions.NoSuchUpload):
                client.complete_multipart_upload(
                    Bucket=self._bucket,
                    Key=self._key,
                    UploadId=self._id,
                    MultipartUpload={"Parts": [{"PartNumber": n, "ETag": tags[n]} for n in tags]},
                )
        return 0 if self._is_complete() else len(self._extents)

    def _is_complete(self) -> bool:
        return self._storage.size(self._key) == self._upload.size

    def _etags(self) -> dict[int, str] | None:
        """Return the ETags of the whole parts, or None once the upload is completed or dropped."""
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
