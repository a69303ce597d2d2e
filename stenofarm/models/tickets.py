"""Tickets stand in for a key in a URL, for one subject and a short time.

They are signed with the key's digest rather than stored, and so end when the key is revoked.
"""

import hmac
import re
from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from stenofarm.models.database import from_now
from stenofarm.models.tables import ApiKey, Tenant

_TICKET = re.compile(r"(key_[0-9a-f]+)\.([0-9]{1,12})\.[0-9a-f]+")


def issue(session: Session, key: ApiKey, subject: str, seconds: float) -> tuple[str, datetime]:
    expiry = session.execute(select(from_now(seconds))).scalar_one().replace(microsecond=0)
    return _signed(key, subject, int(expiry.timestamp())), expiry


def tenant_of(session: Session, ticket: str, subject: str) -> Tenant | None:
    match = _TICKET.fullmatch(ticket)
    key = session.get(ApiKey, match[1]) if match else None
    if match is None or key is None or key.revoked_at:
        return None
    expiry, now = int(match[2]), session.execute(select(func.now())).scalar_one().timestamp()
    is_valid = now < expiry and hmac.compare_digest(ticket, _signed(key, subject, expiry))
    return session.get(Tenant, key.tenant) if is_valid else None


def _signed(key: ApiKey, subject: str, expiry: int) -> str:
    signature = hmac.new(key.sha256.encode(), f"{expiry} {subject}".encode(), "sha256")
    return f"{key.id}.{expiry}.{signature.hexdigest()}"
