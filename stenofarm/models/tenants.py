"""Tenants and their credentials: API keys, tickets and webhook secrets."""

import base64
import hashlib
import secrets
from collections.abc import Collection, Sequence
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, case, delete, func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from stenofarm.catalog.auto import AUTO
from stenofarm.catalog.models import MODELS
from stenofarm.models.database import from_now
from stenofarm.models.tables import ApiKey, Tenant, Ticket, new_id
from stenofarm.schemas.controls import Scope
from stenofarm.settings import DEFAULT_TENANT

KeyState = Literal["active", "expired", "revoked"]


class Principal(NamedTuple):
    """The tenant and the key that a request names. Only an active key authenticates it."""

    tenant: Tenant
    key: ApiKey
    state: KeyState


_KEY_STATE: ColumnElement[KeyState] = case(
    (ApiKey.revoked_at.is_not(None), "revoked"),
    (ApiKey.expires_at <= func.now(), "expired"),
    else_="active",
)
_PRINCIPALS = select(Tenant, ApiKey, _KEY_STATE).join_from(Tenant, ApiKey)


def new_key() -> str:
    return f"sf_{secrets.token_hex(24)}"


def new_webhook_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(24)).decode()}"


def digest(key: str) -> str:
    # Keys and tickets are long and random, so a fast hash is enough.
    return hashlib.sha256(key.encode()).hexdigest()


def ensure_tenant(session: Session, name: str, webhook_secret: str | None = None) -> Tenant:
    fresh = insert(Tenant).values(name=name, webhook_secret=new_webhook_secret())
    session.execute(fresh.on_conflict_do_nothing())
    tenant = session.get_one(Tenant, name)
    if webhook_secret and digest(webhook_secret) not in tenant.retired_secrets:
        tenant.webhook_secret = webhook_secret
    return tenant


def find(session: Session, name: str) -> Tenant | None:
    return session.get(Tenant, name)


def may_use_model(
    tenant: str, model: str, defaults: Sequence[str | None], allowed: Sequence[str] | None
) -> bool:
    """Return whether a tenant may use this model.

    `defaults` are the default model and its fallback, which everyone may use. `allowed` may hold
    glob patterns.
    """
    shared = [AUTO, *filter(None, defaults), *(allowed or MODELS)]
    if tenant == DEFAULT_TENANT or model in shared:
        return True
    # A pattern of names leaves the choice of their revisions to the operator.
    return any(fnmatchcase(model, n) for n in shared if "@" in n or "@" not in model)


def list_tenants(session: Session) -> list[Tenant]:
    return list(session.scalars(select(Tenant).order_by(Tenant.name)))


def rotate_secret(session: Session, name: str, overlap_seconds: float) -> tuple[str, datetime]:
    """Return a new webhook secret, and the time until which the previous one also signs."""
    tenant = session.get_one(Tenant, name, with_for_update={"key_share": True})
    until = session.execute(select(from_now(overlap_seconds))).scalar_one()
    tenant.retired_secrets = [*tenant.retired_secrets, digest(tenant.webhook_secret)]
    tenant.previous_secret, tenant.previous_secret_until = tenant.webhook_secret, until
    tenant.webhook_secret = new_webhook_secret()
    return tenant.webhook_secret, until


def signing_secrets(session: Session, name: str) -> list[str]:
    """Return the secrets that sign the tenant's webhooks now, the newest first."""
    query = select(Tenant, Tenant.previous_secret_until > func.now()).where(Tenant.name == name)
    tenant, overlaps = session.execute(query).one()
    previous = [tenant.previous_secret] if overlaps and tenant.previous_secret else []
    return [tenant.webhook_secret, *previous]


def add_key(
    session: Session,
    tenant: str,
    key: str,
    scope: Scope = "all",
    label: str | None = None,
    expires_at: datetime | None = None,
) -> ApiKey:
    """Store a key's digest. A key that is known already stays as it is, revoked or not."""
    if known := find_by_key(session, key):
        return known.key
    column = "sha256" if scope == "all" and expires_at is None else "restricted_sha256"
    row = {"tenant": tenant, "scope": scope, "label": label, "expires_at": expires_at}
    fresh = insert(ApiKey).values(**row, id=new_id("key"), **{column: digest(key)})
    session.execute(fresh.on_conflict_do_nothing())
    return get_key(session, key)


def get_key(session: Session, key: str) -> ApiKey:
    return session.scalars(select(ApiKey).where(_is_key(key))).one()


def list_keys(session: Session) -> list[Principal]:
    return [
        Principal(*row) for row in session.execute(_PRINCIPALS.order_by(Tenant.name, ApiKey.id))
    ]


def revoke_key(session: Session, key_id: str) -> bool:
    """Revoke a key. Return False if there is none, or it was revoked before."""
    valid = update(ApiKey).where(ApiKey.id == key_id, ApiKey.revoked_at.is_(None))
    return session.scalar(valid.values(revoked_at=func.now()).returning(ApiKey.id)) is not None


def inactive_among(session: Session, key_ids: Collection[str]) -> dict[str, KeyState]:
    """Return the state of each of these keys that is revoked or has expired."""
    query = select(ApiKey.id, _KEY_STATE).where(ApiKey.id.in_(key_ids), _KEY_STATE != "active")
    return dict(session.execute(query).all())


def find_by_key(session: Session, key: str) -> Principal | None:
    row = session.execute(_PRINCIPALS.where(_is_key(key))).first()
    return Principal(*row) if row else None


def _is_key(key: str) -> ColumnElement[bool]:
    return (ApiKey.sha256 == digest(key)) | (ApiKey.restricted_sha256 == digest(key))


def issue_ticket(
    session: Session, key_id: str, subject: str, seconds: float
) -> tuple[str, datetime]:
    """Return a new ticket and its expiry, and delete those that have expired.

    A ticket stands in for a key in a URL, for one subject and a short time. It is random and only
    its digest is stored, so a copy of the database reveals none.
    """
    expired = select(Ticket.sha256).where(Ticket.expires_at <= func.now())
    session.execute(
        delete(Ticket).where(Ticket.sha256.in_(expired.with_for_update(skip_locked=True))),
        execution_options={"synchronize_session": False},
    )
    ticket = secrets.token_hex(24)
    key_expiry = select(ApiKey.expires_at).where(ApiKey.id == key_id).scalar_subquery()
    expiry = func.least(from_now(seconds), key_expiry)
    fresh = insert(Ticket).values(
        sha256=digest(ticket), key_id=key_id, subject=subject, expires_at=expiry
    )
    return ticket, session.execute(fresh.returning(Ticket.expires_at)).scalar_one()


def find_by_ticket(session: Session, ticket: str, subject: str) -> Principal | None:
    """Return whose ticket this is, unless it has expired before its key."""
    query = _PRINCIPALS.join(Ticket).where(
        Ticket.sha256 == digest(ticket),
        Ticket.subject == subject,
        (Ticket.expires_at > func.now()) | (_KEY_STATE == "expired"),
    )
    row = session.execute(query).first()
    return Principal(*row) if row else None
