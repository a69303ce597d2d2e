"""`stenofarm tenants`."""

from typing import TYPE_CHECKING, Annotated

import typer

from stenofarm.cli.database import transaction
from stenofarm.cli.progress import say
from stenofarm.errors import FarmError
from stenofarm.timebase import DAY_SECONDS, to_seconds

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from stenofarm.models.tables import Tenant

app = typer.Typer(no_args_is_help=True, help="Tenants' usage, limits and webhook secrets.")

_MOST = 10**9
_Limit = Annotated[int | None, typer.Option(min=0, max=_MOST, help="0 is no limit.")]


def _find(session: "Session", name: str) -> "Tenant":
    from stenofarm.models import tenants

    if tenant := tenants.find(session, name):
        return tenant
    message = f"There is no tenant {name!r}. `stenofarm keys create` with the name makes one."
    raise FarmError("not_found", message)


def _shown(limit: int | None) -> str:
    return "default" if limit is None else str(limit or "none")


@app.command("list")
def list_tenants() -> None:
    """List tenants, with their usage so far and their limits."""
    from stenofarm.models import quotas, tenants

    print("tenant\taudio_seconds\tjobs\trequests_per_minute\tqueued_jobs\tstored_bytes")
    with transaction() as session:
        for tenant in tenants.list_tenants(session):
            days = quotas.daily_usage(session, tenant.name)
            used = to_seconds(sum(day.samples for day in days)), sum(day.jobs for day in days)
            limits = map(
                _shown, (tenant.requests_per_minute, tenant.queued_jobs, tenant.stored_bytes)
            )
            print(tenant.name, *used, *limits, sep="\t")


@app.command()
def limit(
    tenant: str,
    requests_per_minute: _Limit = None,
    queued_jobs: _Limit = None,
    stored_bytes: Annotated[
        int | None, typer.Option(min=0, max=_MOST**2, help="Of recordings. 0 is no limit.")
    ] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Go back to the farm's limits.")] = False,
) -> None:
    """Give a tenant limits of its own. They hold from its next request."""
    with transaction() as session:
        row = _find(session, tenant)
        if reset:
            row.requests_per_minute = row.queued_jobs = row.stored_bytes = row.rate_clock = None
        if requests_per_minute is not None:
            row.requests_per_minute, row.rate_clock = requests_per_minute, None
        if queued_jobs is not None:
            row.queued_jobs = queued_jobs
        if stored_bytes is not None:
            row.stored_bytes = stored_bytes
    say(
        f"Requests a minute: {_shown(row.requests_per_minute)}. "
        f"Queued jobs: {_shown(row.queued_jobs)}. Stored bytes: {_shown(row.stored_bytes)}."
    )


@app.command()
def rotate_secret(
    tenant: Annotated[str, typer.Argument()] = "default",
    overlap_seconds: Annotated[
        int, typer.Option(min=0, max=_MOST, help="How long the old secret also signs.")
    ] = DAY_SECONDS,
) -> None:
    """Print a new secret for the tenant's webhooks."""
    from stenofarm.models import tenants

    with transaction() as session:
        secret, until = tenants.rotate_secret(session, _find(session, tenant).name, overlap_seconds)
    print(f"STENOFARM_WEBHOOK_SECRET={secret}")
    say(f"The old secret also signs until {until.astimezone():%Y-%m-%d %H:%M}.")
