"""Runs migrations on the connection that `models.database.upgrade_schema` hands over."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
