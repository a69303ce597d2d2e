"""The operator's commands go straight to the database."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sqlalchemy.orm import Session


@contextmanager
def transaction() -> Iterator["Session"]:
    from stenofarm.models import schema
    from stenofarm.models.database import Database
    from stenofarm.settings import load_settings

    database = Database(load_settings().require("database_url"))
    schema.require_current(database)
    with database.transaction() as session:
        yield session
