"""Tickets stand in for a key in a URL, for one subject and a short time.

They are random and only their digests are stored, so a copy of the database gives none away.
"""

import secrets
from datetime import datetime

from sqlalchemy import delete, func, insert, select
from sqlalchemy.orm import Session

from stenofarm.models.database import from_now
from stenofarm.models.tables import Ticket
from stenofarm.models.tenants import HOLDERS, Holder, digest


def issue(session: Session, key_id: str, subject: str, seconds: float) -> tuple[str, datetime]:
    """Give a new ticket and its expiry, and remove those that have expired."""
    expired = select(Ticket.sha256).where(Ticket.expires_at <= func.now())
    session.execute(
        delete(Ticket).where(Ticket.sha256.in_(expired.with_for_update(skip_locked=True))),
        execution_options={"synchronize_session": False},
    )
    ticket = secrets.token_hex(24)
    fresh = insert(Ticket).values(
        sha256=digest(ticket), key_id=key_id, subject=subject, expires_at=from_now(seconds)
    )
    return ticket, session.execute(fresh.returning(Ticket.expires_at)).scalar_one()


def holder_of(session: Session, ticket: str, subject: str) -> Holder | None:
    query = HOLDERS.join(Ticket).where(
        Ticket.sha256 == digest(ticket), Ticket.subject == subject, Ticket.expires_at > func.now()
    )
    row = session.execute(query).first()
    return Holder(*row) if row else None
