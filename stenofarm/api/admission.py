"""Checks a request against this farm, and records it as a job."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import dataclass

from stenofarm import schemas
from stenofarm.api.options import JobRequest
from stenofarm.catalog import LANGUAGES, UNPINNED, canonical_language, canonical_model
from stenofarm.choice import AUTO, Profile, best_for, best_whatever_the_language, is_auto
from stenofarm.errors import PermanentError
from stenofarm.farm import Farm
from stenofarm.models import fleet, jobs
from stenofarm.models.ids import new_id
from stenofarm.models.tables import Json
from stenofarm.models.views import job_view
from stenofarm.sources import check_bucket, is_bucket_url
from stenofarm.storage import Upload


@dataclass(frozen=True)
class Resolved:
    model: str
    options: Json


class Admission:
    def __init__(self, farm: Farm, tenant: str, idempotency_key: str | None) -> None:
        self.farm = farm
        self.job_id = new_id("job")
        self._tenant = tenant
        self._idempotency_key = idempotency_key

    def resolve(self, request: JobRequest) -> Resolved:
        """Refuse now whatever is sure to fail later."""
        with self.farm.database.transaction() as session:
            name = request.model or fleet.default_model(session)
            model = AUTO if is_auto(name) else canonical_model(name)
            language = None
            if request.language and not is_auto(request.language):
                language = canonical_language(
                    "The farm" if model == AUTO else model, request.language
                )
            if model == AUTO:
                model = _chosen_now(
                    fleet.profiles(session, request.accelerator or UNPINNED), language
                )
        if request.webhook_url:
            self.farm.guard.check(request.webhook_url)
        if request.audio_url and is_bucket_url(request.audio_url):
            check_bucket(self.farm.settings, self._tenant, request.audio_url)
        elif request.audio_url:
            self.farm.guard.check(request.audio_url)
        options = request.model_dump(
            include={"prompt", "hotwords", "word_timestamps", "accelerator"}
        )
        return Resolved(model, {"language": language, **options})

    def record(
        self,
        request: JobRequest,
        resolved: Resolved,
        upload: Upload | None = None,
        filename: str | None = None,
    ) -> schemas.Job:
        """A repeated request gives the job that it made the first time."""
        # Defaults are left out, so that an option added by an upgrade does not change the digest.
        said = [request.model_dump(exclude_defaults=True), upload and upload.sha256]
        digest = hashlib.sha256(json.dumps(said, sort_keys=True).encode()).hexdigest()
        with self.farm.database.transaction() as session:
            job = jobs.create(
                session,
                id=self.job_id,
                tenant=self._tenant,
                idempotency_key=self._idempotency_key,
                request_sha256=digest,
                model=resolved.model,
                options=resolved.options,
                user_metadata=request.metadata,
                webhook_url=request.webhook_url,
                audio_url=request.audio_url,
                filename=filename,
                audio_key=upload and upload.key,
                audio_bytes=upload and upload.size,
                audio_sha256=upload and upload.sha256,
            )
            view = job_view(job, fleet.alive(session))
        if upload and job.id != self.job_id:
            upload.discard()
        if job.request_sha256 != digest:
            raise PermanentError(
                "idempotency_conflict",
                f"This Idempotency-Key belongs to {job.id}, which had other audio or options. "
                "Use a new key for a new job.",
            )
        return view


def _chosen_now(served: Collection[Profile], language: str | None) -> str:
    """Give `auto` if the choice has to wait, for the recording's language or for a worker."""
    best = best_for(language, served) if language else best_whatever_the_language(served)
    if language and served and not best:
        raise PermanentError(
            "unknown_language",
            f"No model that is being served knows {LANGUAGES[language].title()}. Name one that "
            "does, such as whisper-large-v3-turbo, instead of auto.",
        )
    return best.model if best else AUTO
