"""Every `STENOFARM_*` variable. docs/reference/settings.md says what each is for."""

import base64
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import SplitResult, parse_qs, urlsplit

import httpx2
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from stenofarm.catalog.models import (
    FALLBACK_MODEL,
    LANGUAGE_DETECTOR,
    TIMING_MODEL,
    canonical_model,
)
from stenofarm.errors import FarmError
from stenofarm.hardware.devices import Accelerator
from stenofarm.timebase import DAY_SECONDS

PREFIX = "STENOFARM_"
# The operator's own tenant.
DEFAULT_TENANT = "default"
# Keeps dates that are computed from a setting within range.
_CENTURY_DAYS = 36500


def _split_list(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _check_webhook_secret(secret: str) -> str:
    if not base64.b64decode(secret.removeprefix("whsec_"), validate=True):
        raise ValueError("it must be whsec_ followed by base64")
    return secret


def _canonical_models(names: list[str]) -> list[str]:
    try:
        return [name if "*" in name else canonical_model(name) for name in names]
    except FarmError as error:
        raise ValueError(error.message.rstrip(".")) from None


def _split_url(url: str, schemes: tuple[str, ...], hint: str) -> SplitResult:
    """Parse a URL, or raise `hint`. Python's own errors would quote part of the password."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in schemes and parts.hostname and parts.port != 0:
            return parts
    raise ValueError(hint)


def _store_url(url: str) -> str:
    """Drop any user and password, which boto3 never sends but does quote in its errors."""
    parts = _split_url(url, ("https", "http"), "write it as https://host:port")
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def _broker_url(url: str) -> str:
    """Normalise the URL so that Celery and redis-py parse it alike."""
    hint = (
        "write it as redis://:password@host:port/0, or rediss:// for TLS, and percent-encode the "
        "password. Sentinel and cluster URLs are not supported"
    )
    parts = _split_url(url, ("redis", "rediss"), hint)
    if not re.fullmatch(r"/?\d*/?", parts.path) or "@" in parts.query + parts.fragment:
        raise ValueError(hint)
    query = re.sub(r"(?<=ssl_cert_reqs=)(?:CERT_)?(\w+)", lambda m: m[1].lower(), parts.query)
    options = parse_qs(query)
    if any(parts.scheme == "redis" or not name.startswith("ssl_") for name in options):
        raise ValueError("it takes only ssl_ parameters, and those need rediss://")
    if set(options.get("ssl_cert_reqs", ())) - {"required", "optional", "none"}:
        raise ValueError("ssl_cert_reqs is required (the default), optional or none")
    # Celery takes a semicolon for the start of another URL.
    return parts._replace(query=query).geturl().replace(";", "%3B")


def _origin(text: str) -> str:
    """Normalise an origin to what a browser sends in its `Origin` header."""
    if text == "*":
        return text
    hint = "write each origin as https://example.com or http://localhost:3000, or give * for all"
    if "*" in text:
        raise ValueError(f"list each subdomain, as an origin has no wildcard: {hint}")
    _split_url(text, ("https", "http"), hint)
    try:
        url = httpx2.URL(text.lower())
    except (httpx2.InvalidURL, UnicodeError):
        raise ValueError(hint) from None
    origin = f"{url.scheme}://{url.netloc.decode()}"
    if url.userinfo or url.raw_path != b"/" or url.fragment:
        raise ValueError(f"an origin covers a whole site, so write only {origin}")
    if not re.fullmatch(r"[\w.:\[\]-]+", url.netloc.decode()):
        raise ValueError(hint)
    return origin


StoreUrl = Annotated[str, AfterValidator(_store_url)]
Addressing = Annotated[Literal["auto", "path", "virtual"], BeforeValidator(str.lower)]
StringList = Annotated[list[str], NoDecode, BeforeValidator(_split_list)]
Share = Annotated[float, Field(gt=0, le=1)]
Days = Annotated[float, Field(gt=0, le=_CENTURY_DAYS)]
Origins = Annotated[
    list[Annotated[str, AfterValidator(_origin)]], NoDecode, BeforeValidator(_split_list)
]
Delays = Annotated[list[PositiveFloat], NoDecode, BeforeValidator(_split_list)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, hide_input_in_errors=True
    )

    url: str | None = None
    api_key: str | None = None
    webhook_secret: Annotated[str, AfterValidator(_check_webhook_secret)] | None = None
    model: str | None = None
    fallback_model: str = FALLBACK_MODEL
    language_detector: str = LANGUAGE_DETECTOR
    aligner: str | None = None
    timing_model: str = TIMING_MODEL
    ner_model: str = "dslim/distilbert-NER"
    speaker_models: Path | None = None
    self_check: bool = True

    accelerator: Annotated[Accelerator, BeforeValidator(str.lower)] | None = None
    topology: Literal["isolated", "sharded"] = "isolated"
    gpu_memory_share: Share | None = None
    gpu_aligner_memory_share: Share | None = None
    gpu_eager: bool = False
    gpu_batch_size: PositiveInt = 128
    gpu_context_length: PositiveInt | None = None
    engine_timeout_seconds: PositiveFloat = 120

    database_url: str | None = None
    broker_url: Annotated[str, AfterValidator(_broker_url)] | None = None
    s3_url: StoreUrl | None = None
    s3_public_url: StoreUrl | None = None
    s3_bucket: str = "stenofarm"
    s3_region: str | None = None
    s3_addressing: Addressing = "auto"
    s3_access_key: str | None = None
    s3_secret_key: str | None = None

    source_s3_url: StoreUrl | None = None
    source_s3_region: str | None = None
    source_s3_addressing: Addressing | None = None
    source_s3_access_key: str | None = None
    source_s3_secret_key: str | None = None
    source_buckets: StringList = []
    output_buckets: StringList = []
    allow_hosts: StringList = []
    cors_origins: Origins = []

    max_upload_bytes: PositiveInt = 20 * 2**30
    max_duration_seconds: PositiveFloat = 30 * 3600
    max_download_seconds: PositiveFloat = 3600
    fetch_retry_seconds: Delays = [1, 5, 15, 30, 60, 120, 180, 180]
    upload_expiry_seconds: Annotated[float, Field(gt=0, le=_CENTURY_DAYS * DAY_SECONDS)] = (
        DAY_SECONDS
    )
    retention_days: Days | None = None
    audio_retention_days: Days | None = None
    audit_retention_days: Days | None = None
    tenant_requests_per_minute: NonNegativeInt | None = None
    tenant_queued_jobs: NonNegativeInt | None = None
    tenant_stored_bytes: NonNegativeInt | None = None
    tenant_uploads: NonNegativeInt | None = None
    allowed_models: Annotated[StringList, AfterValidator(_canonical_models)] = []
    request_idle_seconds: PositiveFloat = 30
    data_disk: Path | None = None
    disk_reserve_bytes: PositiveInt | None = None

    live_slots: NonNegativeInt | None = None
    live_idle_seconds: PositiveFloat = 15

    batch_open_jobs: Annotated[int, Field(ge=1, le=10_000)] = 200
    cut_ahead_tasks: PositiveInt = 2000
    worker_wait_seconds: PositiveFloat = 3600
    lease_seconds: PositiveFloat = 15
    task_timeout_seconds: PositiveFloat = 1800
    webhook_retry_seconds: Delays = [2, 5, 15, 60, 300, 1800, 7200, 18000, 36000, 86400]

    cache_dir: Path | None = None
    log_format: Annotated[Literal["json", "text"], BeforeValidator(str.lower)] | None = None
    log_errors: Annotated[Literal["stack", "full"], BeforeValidator(str.lower)] = "stack"

    def checkpoint(self, name: str, choices: str = "a Whisper model's name") -> str:
        """Return the canonical name of the model in a setting."""
        try:
            return canonical_model(getattr(self, name))
        except FarmError:
            message = f"Set {variable(name)} to {choices}, or to a checkpoint's hub name or folder."
            raise FarmError("bad_setting", message) from None

    def require(self, name: str) -> str:
        value: str | None = getattr(self, name)
        if value is None:
            raise FarmError(
                "bad_setting",
                f"{variable(name)} is not set. To use a farm that `stenofarm up` runs, load its "
                "settings with: set -a; . DATA/env; set +a",
            )
        return value


def variable(name: str) -> str:
    """Return the name of a setting's environment variable."""
    return PREFIX + name.upper()


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        problems = (
            f"{variable(str(problem['loc'][0]))}: {problem['msg']}." for problem in error.errors()
        )
        raise FarmError("bad_setting", " ".join(problems)) from None
