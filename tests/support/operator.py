"""What an operator does to a running farm."""

from types import SimpleNamespace

from typer.testing import CliRunner

from stenofarm.cli.main import app as commands
from stenofarm.models import tenants


def add_key(farm, tenant, scope="all", label=None, expires_at=None):
    """Return a new key of the tenant, with its `id` and an `http` client."""
    key = tenants.new_key()
    with farm.inside.database.transaction() as session:
        row = tenants.add_key(session, tenant.name, key, scope, label, expires_at)
    return SimpleNamespace(key=key, id=row.id, http=farm.http_as(key))


def operate(farm, *arguments):
    """Run an operator's command in this process, which saves a second of imports."""
    return CliRunner().invoke(commands, arguments, env=farm.variables)
