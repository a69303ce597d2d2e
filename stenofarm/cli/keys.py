"""`stenofarm keys`."""

import re
from typing import Annotated

import typer

from stenofarm.cli.database import transaction
from stenofarm.cli.progress import say
from stenofarm.errors import FarmError

app = typer.Typer(no_args_is_help=True, help="Make, list and revoke tenants' API keys.")

_TENANT_NAME = re.compile(r"\w[\w.@-]{0,63}")


@app.command()
def create(
    tenant: Annotated[str, typer.Argument(help="A new name makes a new tenant.")] = "default",
) -> None:
    """Print a new key, and the secret that signs the tenant's webhooks."""
    from stenofarm.models import tenants

    if not _TENANT_NAME.fullmatch(tenant):
        raise typer.BadParameter("Use up to 64 letters, digits and _ . @ - for a tenant's name.")
    key = tenants.new_key()
    with transaction() as session:
        secret = tenants.ensure_tenant(session, tenant).webhook_secret
        key_id = tenants.add_key(session, tenant, key).id
    print(f"STENOFARM_API_KEY={key}\nSTENOFARM_WEBHOOK_SECRET={secret}")
    say(f"This is {key_id}, for {tenant}. Only its hash is kept, so it cannot be shown again.")


@app.command("list")
def list_keys() -> None:
    """List keys by id."""
    from stenofarm.models import tenants

    with transaction() as session:
        for key in tenants.list_keys(session):
            state = "revoked" if key.revoked_at else "active "
            print(f"{key.id}  {state}  {key.created_at.astimezone():%Y-%m-%d}  {key.tenant}")


@app.command()
def revoke(key_id: str) -> None:
    """Refuse a key from now on, and end its tickets and live streams. The tenant's jobs stay."""
    from stenofarm.models import tenants

    with transaction() as session:
        if not tenants.revoke_key(session, key_id):
            message = "No key has that id. `stenofarm keys list` shows the ids."
            raise FarmError("not_found", message)
