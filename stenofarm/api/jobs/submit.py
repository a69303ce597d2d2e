"""Creates a job from a request that this farm can serve, and erases one."""

import hashlib
import json
import logging
import secrets
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from stenofarm.api.auth import Account, model_permission, require_job
from stenofarm.catalog.auto import (
    AUTO,
    Served,
    best_for_all,
    best_for_any_language,
    best_language_detector,
    candidates,
    is_auto,
)
from stenofarm.catalog.capabilities import Capabilities
from stenofarm.catalog.languages import LANGUAGES, chinese_locale
from stenofarm.catalog.models import MODELS, canonical_language, canonical_model, require_supported
from stenofarm.errors import FarmError
from stenofarm.farm import Farm
from stenofarm.filters.registry import check_filters
from stenofarm.hardware.devices import UNPINNED
from stenofarm.models import fleet, jobs, quotas, uploads
from stenofarm.models.database import Session
from stenofarm.models.dialects import NATIVE, Dialect
from stenofarm.models.tables import Json, new_id
from stenofarm.models.views import job_view
from stenofarm.options import REDACTION_LANGUAGE, JobOptions
from stenofarm.schemas import responses
from stenofarm.schemas.request import JobRequest, is_bucket_url, refuse_conflicts, refuse_omissions
from stenofarm.services import credentials, objects
from stenofarm.services.credentials import Endpoint
from stenofarm.services.disk import require_free_space
from stenofarm.services.objects import VoiceEmbedding
from stenofarm.services.sources import bucket_and_key, check_may_read
from stenofarm.services.urls import masked

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ResolvedOptions:
    model: str
    options: JobOptions


@dataclass(frozen=True)
class StoredAudio:
    """A recording that has been sent to the store, for the job `job_id`."""

    job_id: str
    filename: str | None
    size: int
    # Identifies the recording in a request's digest: its SHA-256, or else its upload's id. It also
    # covers the clips of any `references`.
    identity: str
    measured_sha256: str | None = None
    declared_sha256: str | None = None
    # Speakers to name in this job alone.
    references: Sequence[VoiceEmbedding] = ()


class JobSubmitter:
    """Validates one request and creates its job. `dialect_data` may still hold secrets."""

    def __init__(
        self,
        farm: Farm,
        caller: Account,
        idempotency_key: str | None = None,
        dialect: Dialect = NATIVE,
        dialect_data: Json | None = None,
    ) -> None:
        self.farm = farm
        self.caller = caller
        self.tenant = caller.tenant
        self._max_jobs = caller.limits.queued_jobs
        self.idempotency_key = idempotency_key
        self._dialect, self._dialect_data = dialect, dialect_data or {}

    def submit_url(self, request: JobRequest) -> responses.Job:
        return self.create_job(request, self.resolve(request))

    def resolve(self, request: JobRequest, *, is_live: bool = False) -> ResolvedOptions:
        """Validate a request, and return its model and options as they are stored.

        Whatever is sure to fail later is refused now.
        """
        refuse_conflicts(request)
        refuse_omissions(request)
        return self._resolve(request, is_whole=True, is_live=is_live)

    def check_leading_fields(self, request: JobRequest) -> None:
        """Validate the fields that come before a form's file. Any other may still follow."""
        refuse_conflicts(request)
        self._resolve(request, is_whole=False, is_live=False)

    def _resolve(self, request: JobRequest, is_whole: bool, is_live: bool) -> ResolvedOptions:
        """Check against the farm. While a model may yet be named, refuse what no model can do."""
        name = request.model
        model = "" if not name else AUTO if is_auto(name) else canonical_model(name)
        options = _canonical_options(request, model)
        with self.farm.database.transaction() as session:
            may_use = model_permission(session, self.farm, self.tenant)
            if model and not may_use(model):
                raise model_refused(model)
            # Those of a model that the farm chose, and that has a fallback model.
            chosen: Capabilities | None = None
            if is_whole and not model:
                model, chosen = self._choose_default(session, options)
            served: Served = {}
            # The catalogue has its own models' capabilities.
            if model and model not in MODELS:
                loaded = fleet.served_models(session, options.accelerator or UNPINNED)
                served = {each: can for each, can in loaded.items() if may_use(each)}
            if model == AUTO:
                model = _resolve_auto(served, options, cannot_wait=is_live or options.verbatim)
                if model != AUTO and served[model].fallback_model:
                    chosen, options.allow_fallback = served[model], True
            if options.logits_filters:
                workers = [each for each in fleet.model_workers(session) if may_use(each.model)]
                workers = workers if model == AUTO else fleet.serving(workers, model, UNPINNED)
                check_filters(options.named_filters, [each.filters or () for each in workers])
        if chosen and chosen.fallback_model:
            for language in options.possible_languages:
                writer = model if chosen.suits(language) else chosen.fallback_model
                _require_able(writer, options.model_copy(update={"language": language}), served)
        else:
            _require_able(model, options, served)
        if request.webhook_url:
            self.farm.guard.check(request.webhook_url)
        if request.audio_url and is_bucket_url(request.audio_url):
            check_may_read(self.farm.settings, self.tenant, bucket_and_key(request.audio_url)[0])
        elif request.audio_url:
            self.farm.guard.check(request.audio_url)
        return ResolvedOptions(model, options)

    def _choose_default(
        self, session: Session, options: JobOptions
    ) -> tuple[str, Capabilities | None]:
        """Return the model for a job that names none, and its capabilities if it may fall back.

        This sets `options.allow_fallback`.
        """
        default, workers = fleet.default_model(session), fleet.model_workers(session)
        configured = self.farm.settings.checkpoint("fallback_model")
        can = fleet.expected_capabilities(default, workers, configured)
        if can is None:
            # Its worker decides, once the checkpoint is loaded.
            options.allow_fallback = True
            return default, None
        if can.fallback_model is None:
            return default, None
        # A farm that never set a default may have only workers for an earlier release's.
        has_only_fallback = (
            not fleet.serving_as_own(workers, default, UNPINNED)
            and fleet.serving_as_own(workers, can.fallback_model, UNPINNED)
            and not fleet.chosen_default_model(session)
        )
        if has_only_fallback or can.needs_fallback(options):
            return can.fallback_model, None
        options.allow_fallback = True
        return default, can

    def check_queue_limit(self) -> None:
        """Raise if the tenant's queue is full, so that no upload is wasted."""
        if self._max_jobs is not None:
            with self.farm.database.transaction() as session:
                if not jobs.find_by_idempotency_key(session, self.tenant, self.idempotency_key):
                    quotas.check_queued_jobs(session, self.tenant, self._max_jobs)

    def find_duplicate(
        self, request: JobRequest, audio: StoredAudio | None = None
    ) -> responses.Job | None:
        """Return the job with this idempotency key, or raise if its request differed."""
        with self.farm.database.transaction() as session:
            job = jobs.find_by_idempotency_key(session, self.tenant, self.idempotency_key)
            if job is None:
                return None
            if job.request_sha256 != request_digest(request, audio):
                raise FarmError(
                    "idempotency_conflict",
                    f"This Idempotency-Key belongs to {job.id}, which had other audio or options. "
                    "Use a new key for a new job.",
                )
            return job_view(job, fleet.model_workers(session))

    def create_job(
        self, request: JobRequest, resolved: ResolvedOptions, audio: StoredAudio | None = None
    ) -> responses.Job:
        """Create the job. A repeated request returns the job that it created the first time."""
        if audio is None:
            if self.idempotency_key and (original := self.find_duplicate(request)):
                return original
            # The recording is yet to be fetched, and would be refused then.
            require_free_space(self.farm.settings, 0)
        job_id = audio.job_id if audio else new_id("job")
        keys = self.store_credentials(job_id, request, is_new=audio is None)
        if audio and audio.references:
            keys["references_key"] = objects.references_key(job_id, secrets.token_hex(8))
            objects.write_voices(self.farm.storage, keys["references_key"], audio.references)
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
        if original := self.find_duplicate(request, audio):
            return original
        with self.farm.database.transaction() as session:
            if audio and jobs.job_exists(session, audio.job_id):
                raise upload_used(audio.job_id)
        # The job that had the key has just released it.
        return self.create_job(request, resolved, audio)

    def store_credentials(self, job_id: str, request: JobRequest, is_new: bool) -> dict[str, str]:
        """Store the secrets of the job's URLs. Return their object keys by column name."""
        token, wanted = secrets.token_hex(8), {}
        source = Endpoint(request.audio_url or "", request.audio_headers or {})
        if source.is_secret:
            wanted["source_credentials_key"] = objects.source_credentials_key(job_id, token), source
        headers = self._dialect.webhook_headers(self._dialect_data)
        webhook = Endpoint(request.webhook_url or "", headers)
        if webhook.is_secret:
            key = objects.webhook_credentials_key(job_id, token)
            wanted["webhook_credentials_key"] = key, webhook
        if wanted and is_new:
            with self.farm.database.transaction() as session:
                uploads.register_orphan(session, job_id, self.farm.settings.upload_expiry_seconds)
        for key, endpoint in wanted.values():
            credentials.store(self.farm.storage, key, endpoint)
        return {column: key for column, (key, _) in wanted.items()}

    def _discard(self, keys: Iterable[str]) -> None:
        """Delete what was stored for a job. If this fails, it is erased with the job's prefix."""
        with suppress(Exception):
            for key in keys:
                self.farm.storage.delete(key)

    def _create(
        self,
        job_id: str,
        request: JobRequest,
        resolved: ResolvedOptions,
        audio: StoredAudio | None,
        object_keys: dict[str, str],
    ) -> responses.Job | None:
        with self.farm.database.transaction() as session:
            job = jobs.create(
                session,
                {"sha256": audio.declared_sha256} if audio and audio.declared_sha256 else None,
                id=job_id,
                tenant=self.tenant,
                idempotency_key=self.idempotency_key,
                request_sha256=request_digest(request, audio),
                model=resolved.model,
                stored_options=resolved.options.model_dump(),
                dialect=self._dialect.name,
                dialect_data=self._dialect.without_secrets(self._dialect_data) or None,
                script=request.script,
                user_metadata=request.metadata,
                webhook_url=masked(request.webhook_url),
                audio_url=masked(request.audio_url),
                filename=audio and audio.filename,
                audio_key=audio and objects.audio_key(job_id),
                audio_bytes=audio and audio.size,
                audio_sha256=audio and audio.measured_sha256,
                **object_keys,
            )
            if job is None:
                return None
            quotas.check_queued_jobs(session, self.tenant, self._max_jobs, besides=job.id)
            if (audio or object_keys) and not uploads.adopt_orphan(session, job.id):
                raise upload_expired()
            limit = self.caller.limits.stored_bytes
            quotas.check_storage(session, self.tenant, limit, adding=0 if audio else 1)
            self.caller.audit(session, "job.submitted", job.id)
            return job_view(job, fleet.model_workers(session))


def erase_job(farm: Farm, caller: Account, job_id: str) -> None:
    with farm.database.transaction() as session:
        jobs.mark_deleted(session, require_job(session, caller.tenant, job_id, lock=True))
        caller.audit(session, "job.deleted", job_id)
    # A cleanup task repeats this, so the job is erased even if the store is down now.
    with suppress(Exception):
        farm.storage.erase_under(objects.job_prefix(job_id))


def erase_audio(farm: Farm, caller: Account, job_id: str) -> None:
    with farm.database.transaction() as session:
        job = require_job(session, caller.tenant, job_id, lock=True)
        if job.status in responses.ACTIVE:
            message = f"The job is {job.status}, and needs its audio. Cancel it, or wait for it."
            raise FarmError("not_ready", message)
        if job.audio_state != "erased":
            jobs.erase_audio(session, job)
            caller.audit(session, "audio.deleted", job.id)
    # As in `erase_job`, a cleanup task repeats this.
    with suppress(Exception):
        farm.storage.erase_under(objects.audio_prefix(job_id))
        farm.storage.delete_under(objects.chunks_prefix(job_id))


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


def _require_able(model: str, options: JobOptions, served: Served) -> None:
    """Refuse a language or an option that the model lacks."""
    for language in options.possible_languages:
        canonical_language(model, language)
    require_supported(model, options, served)


def _canonical_options(request: JobRequest, model: str) -> JobOptions:
    """Return the options as they are stored, with each language as its code."""
    options = request.options()
    options.language, options.languages = _languages(request, model)
    if request.redact and (others := set(options.possible_languages) - {REDACTION_LANGUAGE}):
        raise FarmError(
            "unsupported_option",
            f"redact: it covers only English, and not {LANGUAGES[min(others)].title()}. Leave out "
            "one or the other.",
        )
    locales = map(chinese_locale, [request.language or "", *request.languages])
    options.chinese_locale = next(filter(None, locales), None)
    if request.encoding:
        options.channel_count = request.channel_count or 1
    return options


def _languages(request: JobRequest, model: str) -> tuple[str | None, list[str]]:
    """Return the recording's one language, if it is known, and the candidates."""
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


def request_digest(request: JobRequest, audio: StoredAudio | None) -> str:
    # Defaults are left out, so that an option added by an upgrade does not change the digest.
    options = request.model_dump(exclude_defaults=True, exclude={"upload_id"})
    return json_digest([options, audio and audio.identity])


def json_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _resolve_auto(served: Served, options: JobOptions, cannot_wait: bool) -> str:
    """Resolve `auto`, or return it if the choice must wait for the language or for a worker.

    A stream cannot wait for its language, and a verbatim job might then get another family. They
    get the model that knows the most languages.
    """
    if not served:
        return AUTO
    if not (usable := candidates(served, options)):
        raise _no_candidate(served, options)
    best = best_for_all(options.possible_languages, usable) or best_for_any_language(usable)
    return best or (best_language_detector(usable) if cannot_wait else AUTO)


def _no_candidate(served: Served, options: JobOptions) -> FarmError:
    if candidates(served, options.model_copy(update={"language": None, "languages": []})):
        names = " and ".join(LANGUAGES[each].title() for each in options.possible_languages)
        return FarmError(
            "unknown_language",
            f"No model that is being served knows {names}. Name one that does, such as "
            "whisper-large-v3-turbo, instead of auto.",
        )
    name = next((name for each in served.values() for name in each.unsupported(options)), "task")
    wanted = "translate" if name == "task" else "honour it"
    return FarmError(
        "invalid_option",
        f"{name}: no model that is being served can {wanted}. Name one that does, such as "
        "whisper-small, instead of auto.",
    )
