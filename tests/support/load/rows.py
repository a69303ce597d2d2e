"""Copies a job and its tasks inside Postgres, far quicker than the API could make them."""

from sqlalchemy import text

from stenofarm.models.tables import Job, Task


def _copied(table, but):
    return [column.name for column in table.__table__.columns if column.name not in but]


def multiply(database, job_id, copies):
    """The copies share the job's objects, and its age."""
    new_id = "left(:id, 26) || lpad(to_hex(n), 8, '0')"
    with database.transaction() as session:
        for table, key, columns in (
            ("jobs", "id", _copied(Job, ("id", "idempotency_key"))),
            ("tasks", "job_id", _copied(Task, ("id", "job_id"))),
        ):
            names = ", ".join(columns)
            statement = f"""
                INSERT INTO {table} ({key}, {names}) SELECT {new_id}, {names}
                FROM {table}, generate_series(1, :copies) AS n WHERE {key} = :id
            """
            session.execute(text(statement), {"id": job_id, "copies": copies})
