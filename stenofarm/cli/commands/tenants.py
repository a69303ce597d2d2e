"""`stenofarm keys`, `tenants` and `audit`: the operator's commands, which use the database."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, time
from math import inf
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from stenofarm.cli.terminal import print_stderr
from stenofarm.errors import FarmError
from stenofarm.schemas.controls import MAX_RETENTION_DAYS, AuditAction, Scope, parse_time
from stenofarm.text.spreadsheets import csv_text
from stenofarm.text.user_input import clean_line
from stenofarm.timebase import DAY_SECONDS, to_seconds

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from stenofarm.models.database import Database
    from stenofarm.models.tables import Tenant

keys_app = typer.Typer(no_args_is_help=True, help="Make, list and revoke tenants' API keys.")
tenants_app = typer.Typer(
    no_args_is_help=True, help="Tenants' usage, limits, retention and webhook secrets."
)

_MAX_LIMIT = 10**9
_MAX_LABEL_LENGTH = 100
_LIMITS = ("requests_per_minute", "queued_jobs", "stored_bytes")
_TENANT_NAME = re.compile(r"\w[\w.@-]{0,63}")


def _parse_time(text: str, time_of_day: time = time.min) -> datetime:
    try:
        return parse_time(text, time_of_day)
    except ValueError as error:
        raise typer.BadParameter(f"{error}.") from None


def _parse_end(text: str) -> datetime:
    return _parse_time(text, time_of_day=time.max)


def _parse_expiry(text: str) -> datetime:
    if (expiry := _parse_time(text)) <= datetime.now(UTC):
        raise typer.BadParameter(f"{_format_time(expiry)} has passed. Give a later date.")
    return expiry


def _parse_label(text: str) -> str:
    if len(label := clean_line(text)) > _MAX_LABEL_LENGTH:
        raise typer.BadParameter(f"Use up to {_MAX_LABEL_LENGTH} characters.")
    return label


def _parse_days(text: str) -> float:
    """Refuse 0, which is no limit in `tenants limit`, and here would erase everything."""
    if text == "forever":
        return inf
    with suppress(ValueError):
        if 0 < (days := float(text)) <= MAX_RETENTION_DAYS:
            return days
    raise typer.BadParameter(f"Give a number over 0 and up to {MAX_RETENTION_DAYS}, or forever.")


_LimitFlag = Annotated[int | None, typer.Option(min=0, max=_MAX_LIMIT, help="0 is no limit.")]
_DaysFlag = Annotated[
    float | None, typer.Option(parser=_parse_days, metavar="DAYS", help="A number, or forever.")
]
_OneOrAll = Annotated[str | None, typer.Argument(help="By default, every tenant.")]
_FromDay = Annotated[datetime | None, typer.Option("--from", formats=["%Y-%m-%d"], help="In UTC.")]
_ToDay = Annotated[datetime | None, typer.Option("--to", formats=["%Y-%m-%d"], help="Included.")]


@keys_app.command()
def create(
    tenant: Annotated[str, typer.Argument(help="A new name makes a new tenant.")] = "default",
    scope: Annotated[
        Scope,
        typer.Option(help="`read` changes nothing. `submit` runs jobs, but cannot delete them."),
    ] = "all",
    label: Annotated[
        str | None,
        typer.Option(parser=_parse_label, metavar="TEXT", help="Names the key in the audit log."),
    ] = None,
    expires: Annotated[
        datetime | None,
        typer.Option(
            parser=_parse_expiry,
            metavar="DATE",
            help="The key is refused from the start of this day in UTC, or from an ISO 8601 time.",
        ),
    ] = None,
) -> None:
    """Print a new key and, unless it only reads, the secret that signs the tenant's webhooks."""
    from stenofarm.models import audit, tenants

    if not _TENANT_NAME.fullmatch(tenant):
        raise typer.BadParameter("Use up to 64 letters, digits and _ . @ - for a tenant's name.")
    key = tenants.new_key()
    with _transaction() as session:
        secret = tenants.ensure_tenant(session, tenant).webhook_secret
        key_id = tenants.add_key(session, tenant, key, scope, label or None, expires).id
        rights = f"scope={scope} expires={_format_time(expires)}"
        audit.record(session, tenant, audit.OPERATOR, "key.created", None, key_id, rights)
    print(f"STENOFARM_API_KEY={key}")
    # Whoever has the secret can forge the tenant's webhooks.
    if scope != "read":
        print(f"STENOFARM_WEBHOOK_SECRET={secret}")
    print_stderr(
        f"This is {key_id}, for {tenant} ({rights}). Only its hash is kept, so it cannot be shown "
        "again."
    )


@keys_app.command("list")
def list_keys() -> None:
    """List keys: each one's id, state, day of creation, scope, expiry, label and tenant."""
    from stenofarm.models import tenants

    with _transaction() as session:
        keys = tenants.list_keys(session)
    rows = [
        (
            *(key.id, state, f"{key.created_at.astimezone():%Y-%m-%d}", key.scope),
            *(_format_time(key.expires_at), key.label or "-", key.tenant),
        )
        for _, key, state in keys
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


@keys_app.command()
def revoke(key_id: str) -> None:
    """Refuse a key from now on, and end its tickets and live streams. The tenant's jobs stay."""
    from stenofarm.models import audit, tenants
    from stenofarm.models.tables import ApiKey

    with _transaction() as session:
        if (key := session.get(ApiKey, key_id)) is None:
            message = "No key has that id. `stenofarm keys list` shows the ids."
            raise FarmError("not_found", message)
        if tenants.revoke_key(session, key_id):
            audit.record(session, key.tenant, audit.OPERATOR, "key.revoked", target_id=key_id)


@tenants_app.command("list")
def list_tenants() -> None:
    """List tenants, with their usage so far, their limits and their retention."""
    from stenofarm.models import quotas, retention, tenants

    print("tenant\taudio_seconds\tjobs", *_LIMITS, *retention.PERIODS, sep="\t")
    with _transaction() as session:
        for tenant in tenants.list_tenants(session):
            days = quotas.daily_usage(session, tenant.name)
            used = to_seconds(sum(day.samples for day in days)), sum(day.jobs for day in days)
            limits = (_format_limit(getattr(tenant, name)) for name in _LIMITS)
            periods = (_format_period(tenant, period) for period in retention.PERIODS)
            print(tenant.name, *used, *limits, *periods, sep="\t")


@tenants_app.command()
def usage(tenant: _OneOrAll = None, first: _FromDay = None, last: _ToDay = None) -> None:
    """Print the audio seconds and completed jobs of each tenant and day, as CSV."""
    from stenofarm.models import quotas, tenants

    _require_in_order(first, last)
    days = first and first.date(), last and last.date()
    with _transaction() as session:
        wanted = [_require_tenant(session, tenant)] if tenant else tenants.list_tenants(session)
        found = [day for each in wanted for day in quotas.daily_usage(session, each.name, *days)]
    rows = ((day.tenant, day.day, to_seconds(day.samples), day.jobs) for day in found)
    sys.stdout.write(csv_text([("tenant", "day", "audio_seconds", "jobs"), *rows]))


@tenants_app.command()
def limit(
    tenant: str,
    requests_per_minute: _LimitFlag = None,
    queued_jobs: _LimitFlag = None,
    stored_bytes: Annotated[
        int | None, typer.Option(min=0, max=_MAX_LIMIT**2, help="Of recordings. 0 is no limit.")
    ] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Go back to the farm's limits.")] = False,
) -> None:
    """Give a tenant limits of its own. They hold from its next request."""
    from stenofarm.models import audit

    with _transaction() as session:
        row = _require_tenant(session, tenant)
        if reset:
            row.requests_per_minute = row.queued_jobs = row.stored_bytes = row.rate_clock = None
        if requests_per_minute is not None:
            row.requests_per_minute, row.rate_clock = requests_per_minute, None
        if queued_jobs is not None:
            row.queued_jobs = queued_jobs
        if stored_bytes is not None:
            row.stored_bytes = stored_bytes
        if session.is_modified(row):
            detail = " ".join(f"{name}={_format_limit(getattr(row, name))}" for name in _LIMITS)
            audit.record(session, tenant, audit.OPERATOR, "limits.changed", detail=detail)
    print_stderr(
        f"Requests a minute: {_format_limit(row.requests_per_minute)}. "
        f"Queued jobs: {_format_limit(row.queued_jobs)}. "
        f"Stored bytes: {_format_limit(row.stored_bytes)}."
    )


@tenants_app.command("retention")
def set_retention(
    tenant: str,
    audio_days: _DaysFlag = None,
    transcript_days: _DaysFlag = None,
    reset: Annotated[bool, typer.Option("--reset", help="Go back to the farm's periods.")] = False,
) -> None:
    """Limit how long a tenant's audio and transcripts are kept after each job ends.

    It applies to existing jobs too, within seconds. The tenant may choose shorter periods.
    """
    from stenofarm.models import audit, retention

    given = {"max_audio_days": audio_days, "max_transcript_days": transcript_days}
    days = {name: n for name, n in given.items() if reset or n is not None}
    with _transaction() as session:
        row = _require_tenant(session, tenant)
        for name, n in days.items():
            setattr(row, name, n)
        if days:
            detail = retention.describe_change(days)
            audit.record(session, tenant, audit.OPERATOR, "retention.changed", detail=detail)
    print_stderr(
        f"Days of audio: {_format_period(row, 'audio_days')}. "
        f"Days of transcripts: {_format_period(row, 'transcript_days')}."
    )


@tenants_app.command()
def rotate_secret(
    tenant: Annotated[str, typer.Argument()] = "default",
    overlap_seconds: Annotated[
        int, typer.Option(min=0, max=_MAX_LIMIT, help="How long the old secret also signs.")
    ] = DAY_SECONDS,
) -> None:
    """Print a new secret for the tenant's webhooks."""
    from stenofarm.models import audit, tenants

    with _transaction() as session:
        secret, until = tenants.rotate_secret(
            session, _require_tenant(session, tenant).name, overlap_seconds
        )
        audit.record(session, tenant, audit.OPERATOR, "secret.rotated")
    print(f"STENOFARM_WEBHOOK_SECRET={secret}")
    print_stderr(f"The old secret also signs until {until.astimezone():%Y-%m-%d %H:%M}.")


def export_audit_log(
    tenant: _OneOrAll = None,
    start: Annotated[
        datetime | None,
        typer.Option(
            "--from", parser=_parse_time, metavar="DATE", help="A day in UTC, or an ISO 8601 time."
        ),
    ] = None,
    end: Annotated[
        datetime | None,
        typer.Option("--to", parser=_parse_end, metavar="DATE", help="Likewise. It is included."),
    ] = None,
    job: Annotated[str | None, typer.Option(metavar="ID", help="Only this job's.")] = None,
    key: Annotated[str | None, typer.Option(metavar="ID", help="Only what this key did.")] = None,
    action: Annotated[AuditAction | None, typer.Option(help="Only this action.")] = None,
    format: Literal["csv", "jsonl"] = "csv",
) -> None:
    """Export the audit log from the database, oldest event first."""
    from stenofarm.models import audit
    from stenofarm.models.tables import ID_PATTERN

    _require_in_order(start, end)
    for flag, value in (("--job", job), ("--key", key)):
        if value is not None and not re.fullmatch(ID_PATTERN, value):
            raise typer.BadParameter("Give an id, as the log shows it.", param_hint=flag)
    database = _open_database()
    if tenant is not None:
        with database.transaction() as session:
            _require_tenant(session, tenant)
    wanted = audit.AuditFilter(tenant, job, key, action, start, end)
    for block in audit.export(database, wanted, format):
        sys.stdout.buffer.write(block.encode())


def _open_database() -> "Database":
    from stenofarm.models.database import Database, require_current_schema
    from stenofarm.settings import load_settings

    database = Database(load_settings().require("database_url"))
    require_current_schema(database)
    return database


@contextmanager
def _transaction() -> Iterator["Session"]:
    with _open_database().transaction() as session:
        yield session


def _require_in_order(start: datetime | None, end: datetime | None) -> None:
    if start and end and start > end:
        raise typer.BadParameter("It is after --to. Swap them.", param_hint="--from")


def _require_tenant(session: "Session", name: str) -> "Tenant":
    from stenofarm.models import tenants

    if tenant := tenants.find(session, name):
        return tenant
    message = f"There is no tenant {name!r}. `stenofarm keys create` with the name makes one."
    raise FarmError("not_found", message)


def _format_limit(limit: int | None) -> str:
    return "default" if limit is None else str(limit or "none")


def _format_period(tenant: "Tenant", period: str) -> str:
    """Show the operator's limit, and any period that the tenant chose."""
    from stenofarm.models.retention import format_days

    limit, own = format_days(getattr(tenant, f"max_{period}")), getattr(tenant, period)
    return f"{limit} (tenant: {own:g})" if own else limit


def _format_time(moment: datetime | None) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}" if moment else "never"
