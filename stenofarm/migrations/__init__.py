"""Alembic migrations. `stenofarm migrate` and `stenofarm up` apply them."""
