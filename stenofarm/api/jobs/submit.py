"""Checks a request against this farm, and records it as a job."""

import hashlib
import json
import logging
import secrets
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from stenofarm.api.auth import Account, may_name_for
from stenofarm.catalog.auto import (
    AUTO,
    Served,
    best_for,
    best_for_any_language,
    best_language_detector,
    candidates,
    is_auto,
)
from stenofarm.catalog.languages import LANGUAGES, chinese_locale
from stenofarm.catalog.models import canonical_language, canonical_model, require_supported
from stenofarm.errors import FarmError
from stenofarm.farm import Farm
from stenofarm.filters.registry import check_filters
from stenofarm.hardware.devices import UNPINNED
from stenofarm.models import fleet, jobs, quotas, uploads
from stenofarm.models.assemblyai import webhook_headers, without_credentials
from stenofarm.models.tables import Json, new_id
from stenofarm.models.views import job_view
from stenofarm.options import JobOptions
from stenofarm.schemas import responses
from stenofarm.schemas.request import JobRequest, is_bucket_url, refuse_conflicts, refuse_omissions
from stenofarm.services import credentials, objects
from stenofarm.services.credentials import Endpoint
from stenofarm.services.disk import require_free_space
from stenofarm.services.sources import check_bucket
from stenofarm.services.urls import masked

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Resolved:
    model: str
    options: JobOptions
    assemblyai: Json | None = None


@dataclass(frozen=True)
class Audio:
    """A recording that has been sent to the store, for the job `job_id`."""

    job_id: str
    filename: str | None
    size: int
    # What a repeated request has in common with the first: its digest, if that is known.
    identity: str
    measured_sha256: str | None = None
    declared_sha256: str | None = None


class Admission:
    def __init__(self, farm: Farm, caller: Account, idempotency_key: str | None) -> None:
        self.farm = farm
        self.caller = caller
        self.tenant = caller.tenant
        self._most_jobs = caller.limits.queued_jobs
        self.idempotency_key = idempotency_key

    def resolve(self, request: JobRequest, *, is_live: bool = False) -> Resolved:
        """Validate a request, and give its model and options as they are stored.

        Whatever is sure to fail later is refused now.
        """
        refuse_conflicts(request)
        refuse_omissions(request)
        with self.farm.database.transaction() as session:
            name = request.model or fleet.default_model(session)
        return self._resolve(request, name, is_live)

    def check_start(self, request: JobRequest) -> None:
        """Validate the fields that come before a form's file. Any other may still follow."""
        refuse_conflicts(request)
        self._resolve(request, request.model, is_live=False)

    def _resolve(self, request: JobRequest, name: str | None, is_live: bool) -> Resolved:
        """Without a model's `name`, only what no model could do is refused."""
        model = "" if not name else AUTO if is_auto(name) else canonical_model(name)
        options = _canonical_options(request, model)
        with self.farm.database.transaction() as session:
            may_name = may_name_for(session, self.farm, self.tenant)
            if model and not may_name(model):
                raise model_refused(model)
            loaded = fleet.served_models(session, options.accelerator or UNPINNED)
            served = {name: can for name, can in loaded.items() if may_name(name)}
            if model == AUTO:
                model = _choose_model(served, options, cannot_wait=is_live or options.verbatim)
            if options.logits_filters:
                workers = [
                    each for each in fleet.model_workers(session) if model in (AUTO, each.model)
                ]
                workers = [each for each in workers if may_name(each.model)]
                check_filters(options.named_filters, [each.filters or () for each in workers])
        require_supported(model, options, served)
        if request.webhook_url:
            self.farm.guard.check(request.webhook_url)
        if request.audio_url and is_bucket_url(request.audio_url):
            check_bucket(self.farm.settings, self.tenant, request.audio_url)
        elif request.audio_url:
            self.farm.guard.check(request.audio_url)
        return Resolved(model, options)

    def check_room(self) -> None:
        """Refuse before the upload what would be refused after it."""
        if self._most_jobs is not None:
            with self.farm.database.transaction() as session:
                if not jobs.find_by_idempotency_key(session, self.tenant, self.idempotency_key):
                    quotas.check_queue(session, self.tenant, self._most_jobs)

    def earlier(self, request: JobRequest, audio: Audio | None = None) -> responses.Job | None:
        """Give the job that this request made the first time, if it is a repeat."""
        with self.farm.database.transaction() as session:
            job = jobs.find_by_idempotency_key(session, self.tenant, self.idempotency_key)
            if job is None:
                return None
            if job.request_sha256 != digest_of(request, audio):
                raise FarmError(
                    "idempotency_conflict",
                    f"This Idempotency-Key belongs to {job.id}, which had other audio or options. "
                    "Use a new key for a new job.",
                )
            return job_view(job, fleet.model_workers(session))

    def record(
        self, request: JobRequest, resolved: Resolved, audio: Audio | None = None
    ) -> responses.Job:
        """A repeated request gives the job that it made the first time."""
        if audio is None:
            if self.idempotency_key and (first := self.earlier(request)):
                return first
            # The recording is yet to be fetched, and would be refused then.
            require_free_space(self.farm.settings, 0)
        job_id = audio.job_id if audio else new_id("job")
        keys = self._store_credentials(job_id, request, resolved, is_new=audio is None)
        try:
            job = self._create(job_id, request, resolved, audio, keys)
        except FarmError:
            # After any other error they stay: the commit may still have happened.
            self._discard(keys.values())
            raise
        if job is not None:
            logger.info("A job was accepted", extra={"job_id": job.id, "tenant": self.tenant})
            return job
        self._discard(keys.values())
        if first := self.earlier(request, audio):
            return first
        with self.farm.database.transaction() as session:
            if audio and jobs.job_exists(session, audio.job_id):
                raise upload_used(audio.job_id)
        # The job that had the key has just given it up.
        return self.record(request, resolved, audio)

    def _store_credentials(
        self, job_id: str, request: JobRequest, resolved: Resolved, is_new: bool
    ) -> dict[str, str]:
        """Give the objects' keys, by the job's columns for them."""
        token, wanted = secrets.token_hex(8), {}
        source = Endpoint(request.audio_url or "", request.audio_headers or {})
        if source.is_secret:
            wanted["source_credentials_key"] = objects.source_credentials_key(job_id, token), source
        webhook = Endpoint(request.webhook_url or "", webhook_headers(resolved.assemblyai))
        if webhook.is_secret:
            key = objects.webhook_credentials_key(job_id, token)
            wanted["webhook_credentials_key"] = key, webhook
        if wanted and is_new:
            with self.farm.database.transaction() as session:
                uploads.register_orphan(session, job_id, self.farm.settings.upload_expiry_seconds)
        for key, address in wanted.values():
            credentials.store(self.farm.storage, key, address)
        return {column: key for column, (key, _) in wanted.items()}

    def _discard(self, keys: Iterable[str]) -> None:
        """If this fails, they go with the other objects under their job's id."""
        with suppress(Exception):
            for key in keys:
                self.farm.storage.delete(key)

    def _create(
        self,
        job_id: str,
        request: JobRequest,
        resolved: Resolved,
        audio: Audio | None,
        credentials_keys: dict[str, str],
    ) -> responses.Job | None:
        with self.farm.database.transaction() as session:
            job = jobs.create(
                session,
                {"sha256": audio.declared_sha256} if audio and audio.declared_sha256 else None,
                id=job_id,
                tenant=self.tenant,
                idempotency_key=self.idempotency_key,
                request_sha256=digest_of(request, audio),
                model=resolved.model,
                stored_options=resolved.options.model_dump(),
                dialect_data=without_credentials(resolved.assemblyai),
                script=request.script,
                user_metadata=request.metadata,
                webhook_url=masked(request.webhook_url),
                audio_url=masked(request.audio_url),
                filename=audio and audio.filename,
                audio_key=audio and objects.audio_key(job_id),
                audio_bytes=audio and audio.size,
                audio_sha256=audio and audio.measured_sha256,
                **credentials_keys,
            )
            if job is None:
                return None
            quotas.check_queue(session, self.tenant, self._most_jobs, besides=job.id)
            if (audio or credentials_keys) and not uploads.adopt_orphan(session, job.id):
                raise upload_expired()
            most = self.caller.limits.stored_bytes
            quotas.check_storage(session, self.tenant, most, adding=0 if audio else 1)
            return job_view(job, fleet.model_workers(session))


def model_refused(model: str) -> FarmError:
    return FarmError(
        "model_refused",
        f"This key may not use {model[:200]}. Leave model out or choose from GET /v1/models, or "
        "have the operator add it to STENOFARM_ALLOWED_MODELS.",
    )


def upload_expired() -> FarmError:
    message = "The upload has expired (STENOFARM_UPLOAD_EXPIRY_SECONDS). Send the recording again."
    return FarmError("not_found", message)


def upload_used(job_id: str) -> FarmError:
    message = f"This upload has become {job_id}. For another job, upload the recording again."
    return FarmError("upload_used", message)


def _canonical_options(request: JobRequest, model: str) -> JobOptions:
    """Return the options as they are stored, with each language as its code."""
    options = request.options()
    options.language, options.languages = _languages(request, model)
    locales = map(chinese_locale, [request.language or "", *request.languages])
    options.chinese_locale = next(filter(None, locales), None)
    if request.encoding:
        options.channel_count = request.channel_count or 1
    return options


def _languages(request: JobRequest, model: str) -> tuple[str | None, list[str]]:
    """Give the recording's one language, if it is known, and the candidates."""
    named = filter(None, map(str.strip, request.languages))
    codes = dict.fromkeys(canonical_language(model, each) for each in named)
    # With an undetermined language among the candidates, any may be spoken.
    possible = [] if None in codes else list(filter(None, codes))
    if not (language := canonical_language(model, request.language or AUTO)):
        return possible[0] if len(possible) == 1 else None, possible
    if possible not in ([], [language]):
        message = "languages: they are candidates for detection, so leave out language."
        raise FarmError("invalid_option", message)
    return language, possible


def digest_of(request: JobRequest, audio: Audio | None) -> str:
    # Defaults are left out, so that an option added by an upgrade does not change the digest.
    options = request.model_dump(exclude_defaults=True, exclude={"upload_id"})
    said = json.dumps([options, audio and audio.identity], sort_keys=True)
    return hashlib.sha256(said.encode()).hexdigest()


def _choose_model(served: Served, options: JobOptions, cannot_wait: bool) -> str:
    """Return `auto` if the choice has to wait, for the recording's language or for a worker.

    A stream cannot wait for its language, and a verbatim job might then get another family. They
    get the model that knows the most languages.
    """
    if not served:
        return AUTO
    if not (usable := candidates(served, options)):
        raise _no_candidate(served, options)
    winners = {best_for(language, usable) for language in options.possible_languages}
    best = winners.pop() if len(winners) == 1 else best_for_any_language(usable)
    return best or (best_language_detector(usable) if cannot_wait else AUTO)


def _no_candidate(served: Served, options: JobOptions) -> FarmError:
    if candidates(served, options.model_copy(update={"language": None, "languages": []})):
        names = " and ".join(LANGUAGES[each].title() for each in options.possible_languages)
        return FarmError(
            "unknown_language",
            f"No model that is being served knows {names}. Name one that does, such as "
            "whisper-large-v3-turbo, instead of auto.",
        )
    name = next((name for can in served.values() for name in can.unsupported(options)), "task")
    wanted = "translate" if name == "task" else "honour it"
    return FarmError(
        "invalid_option",
        f"{name}: no model that is being served can {wanted}. Name one that does, such as "
        "whisper-small, instead of auto.",
    )
