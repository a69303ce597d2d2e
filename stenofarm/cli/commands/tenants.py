"""`stenofarm keys` and `stenofarm tenants`: operator commands that use the database directly."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from stenofarm.cli.terminal import print_stderr
from stenofarm.errors import FarmError
from stenofarm.timebase import DAY_SECONDS, to_seconds

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from stenofarm.models.tables import Tenant

keys_app = typer.Typer(no_args_is_help=True, help="Make, list and revoke tenants' API keys.")
tenants_app = typer.Typer(no_args_is_help=True, help="Tenants' usage, limits and webhook secrets.")

_MAX_LIMIT = 10**9
_LimitFlag = Annotated[int | None, typer.Option(min=0, max=_MAX_LIMIT, help="0 is no limit.")]
_TENANT_NAME = re.compile(r"\w[\w.@-]{0,63}")


@keys_app.command()
def create(
    tenant: Annotated[str, typer.Argument(help="A new name makes a new tenant.")] = "default",
) -> None:
    """Print a new key, and the secret that signs the tenant's webhooks."""
    from stenofarm.models import tenants

    if not _TENANT_NAME.fullmatch(tenant):
        raise typer.BadParameter("Use up to 64 letters, digits and _ . @ - for a tenant's name.")
    key = tenants.new_key()
    with _transaction() as session:
        secret = tenants.ensure_tenant(session, tenant).webhook_secret
        key_id = tenants.add_key(session, tenant, key).id
    print(f"STENOFARM_API_KEY={key}\nSTENOFARM_WEBHOOK_SECRET={secret}")
    print_stderr(
        f"This is {key_id}, for {tenant}. Only its hash is kept, so it cannot be shown again."
    )


@keys_app.command("list")
def list_keys() -> None:
    """List keys by id."""
    from stenofarm.models import tenants

    with _transaction() as session:
        for key in tenants.list_keys(session):
            state = "revoked" if key.revoked_at else "active "
            print(f"{key.id}  {state}  {key.created_at.astimezone():%Y-%m-%d}  {key.tenant}")


@keys_app.command()
def revoke(key_id: str) -> None:
    """Refuse a key from now on, and end its tickets and live streams. The tenant's jobs stay."""
    from stenofarm.models import tenants

    with _transaction() as session:
        if not tenants.revoke_key(session, key_id):
            message = "No key has that id. `stenofarm keys list` shows the ids."
            raise FarmError("not_found", message)


@tenants_app.command("list")
def list_tenants() -> None:
    """List tenants, with their usage so far and their limits."""
    from stenofarm.models import quotas, tenants

    print("tenant\taudio_seconds\tjobs\trequests_per_minute\tqueued_jobs\tstored_bytes")
    with _transaction() as session:
        for tenant in tenants.list_tenants(session):
            days = quotas.daily_usage(session, tenant.name)
            used = to_seconds(sum(day.samples for day in days)), sum(day.jobs for day in days)
            limits = map(
                _format_limit, (tenant.requests_per_minute, tenant.queued_jobs, tenant.stored_bytes)
            )
            print(tenant.name, *used, *limits, sep="\t")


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
    print_stderr(
        f"Requests a minute: {_format_limit(row.requests_per_minute)}. "
        f"Queued jobs: {_format_limit(row.queued_jobs)}. "
        f"Stored bytes: {_format_limit(row.stored_bytes)}."
    )


@tenants_app.command()
def rotate_secret(
    tenant: Annotated[str, typer.Argument()] = "default",
    overlap_seconds: Annotated[
        int, typer.Option(min=0, max=_MAX_LIMIT, help="How long the old secret also signs.")
    ] = DAY_SECONDS,
) -> None:
    """Print a new secret for the tenant's webhooks."""
    from stenofarm.models import tenants

    with _transaction() as session:
        secret, until = tenants.rotate_secret(
            session, _require_tenant(session, tenant).name, overlap_seconds
        )
    print(f"STENOFARM_WEBHOOK_SECRET={secret}")
    print_stderr(f"The old secret also signs until {until.astimezone():%Y-%m-%d %H:%M}.")


@contextmanager
def _transaction() -> Iterator["Session"]:
    from stenofarm.models.database import Database, require_current_schema
    from stenofarm.settings import load_settings

    database = Database(load_settings().require("database_url"))
    require_current_schema(database)
    with database.transaction() as session:
        yield session


def _require_tenant(session: "Session", name: str) -> "Tenant":
    from stenofarm.models import tenants

    if tenant := tenants.find(session, name):
        return tenant
    message = f"There is no tenant {name!r}. `stenofarm keys create` with the name makes one."
    raise FarmError("not_found", message)


def _format_limit(limit: int | None) -> str:
    return "default" if limit is None else str(limit or "none")
