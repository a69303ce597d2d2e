"""Authentication and scopes, and what a route is given: its farm, account and that tenant's jobs.

Authenticating also checks the key's scope, so no route can have one without the other. A GET or
HEAD route needs `read` and any other needs `all`, unless `requires_scope` says otherwise.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, NamedTuple, TypeVar

from fastapi import Depends, Request, Response
from fastapi.security import APIKeyHeader, HTTPAuthorizationCredentials, HTTPBearer
from sqlalchemy.orm import Session
from starlette.requests import HTTPConnection

from stenofarm.api.aio import run_query
from stenofarm.errors import FarmError
from stenofarm.farm import Farm
from stenofarm.models import audit, fleet, jobs, quotas, tables, tenants
from stenofarm.models.database import database_time
from stenofarm.models.dialects import Dialect
from stenofarm.schemas.controls import AuditAction, Scope, scope_includes
from stenofarm.schemas.responses import Limits
from stenofarm.settings import DEFAULT_TENANT

# The subject of a ticket that opens streams. Any other ticket's subject is a job id.
LIVE_TICKET_SUBJECT = "live"

Endpoint = TypeVar("Endpoint", bound=Callable[..., object])
_ROUTE_SCOPES: dict[Callable[..., object], Scope] = {}


async def _farm(request: Request) -> Farm:
    farm: Farm = request.app.state.farm
    return farm


FarmDep = Annotated[Farm, Depends(_farm)]
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


@dataclass(frozen=True)
class Account:
    tenant: str
    limits: Limits
    key_id: str
    scope: Scope
    actor: audit.Actor

    def require_scope(self, needed: Scope) -> None:
        if not scope_includes(self.scope, needed):
            raise FarmError(
                "forbidden",
                f"This key's scope is {self.scope}, and the request needs {needed}. The operator "
                f"makes such a key: stenofarm keys create --scope {needed}",
            )

    def audit(
        self,
        session: Session,
        action: AuditAction,
        job_id: str | None = None,
        target_id: str | None = None,
        detail: str | None = None,
    ) -> None:
        """Record what the caller does, in the transaction that does it."""
        audit.record(session, self.tenant, self.actor, action, job_id, target_id, detail)

    def audit_poll(
        self, session: Session, action: AuditAction, job_id: str, detail: str | None = None
    ) -> None:
        """Record a read that clients repeat, unless it was recorded recently."""
        audit.record_unless_recent(session, self.tenant, self.actor, action, job_id, detail)


def requires_scope(scope: Scope) -> Callable[[Endpoint], Endpoint]:
    """Decorate a route's function with the least scope that may call it."""

    def register(endpoint: Endpoint) -> Endpoint:
        _ROUTE_SCOPES[endpoint] = scope
        return endpoint

    return register


def authenticate(request: HTTPConnection, key: str) -> Account:
    """Return the account of a key that may use the route, and count against its rate limit."""

    def find(session: Session) -> tenants.Principal | None:
        principal = tenants.find_by_key(session, key)
        if principal is None and tenants.find_by_ticket(session, key, LIVE_TICKET_SUBJECT):
            message = "A temporary token opens only streams. Send a key to this route."
            raise FarmError("unauthorized", message)
        return principal

    message = "This key is unknown or revoked. The operator makes one: stenofarm keys create"
    return _authenticate(request, find, message)


def authenticate_ticket(request: HTTPConnection, ticket: str, subject: str) -> Account:
    def find(session: Session) -> tenants.Principal | None:
        return tenants.find_by_ticket(session, ticket, subject)

    message = "This ticket has expired, or is for something else. POST /v1/tickets gives one."
    return _authenticate(request, find, message, is_ticket=True)


def authenticate_stream(socket: HTTPConnection, secret: str) -> Account:
    """Authenticate by a key or a live ticket, for clients that send either in the same place."""
    farm: Farm = socket.app.state.farm
    with farm.database.transaction() as session:
        is_ticket = tenants.find_by_ticket(session, secret, LIVE_TICKET_SUBJECT) is not None
    if is_ticket:
        return authenticate_ticket(socket, secret, LIVE_TICKET_SUBJECT)
    message = (
        "This key is unknown or revoked, or this token has expired. The operator makes a key: "
        "stenofarm keys create"
    )
    return _authenticate(socket, lambda session: tenants.find_by_key(session, secret), message)


class LiveTicket(NamedTuple):
    secret: str
    expires_at: datetime
    # Less than was asked for, if its key expires sooner.
    seconds: float


def issue_live_ticket(
    farm: Farm,
    caller: Account,
    response: Response,
    seconds: float,
    subject: str = LIVE_TICKET_SUBJECT,
) -> LiveTicket:
    """Return a ticket that opens streams, and keep the response that carries it out of caches.

    It is the dialects' temporary token.
    """
    response.headers["Cache-Control"] = "no-store"
    with farm.database.transaction() as session:
        now = database_time(session)
        secret, expires_at = tenants.issue_ticket(session, caller.key_id, subject, seconds)
    return LiveTicket(secret, expires_at, min(seconds, (expires_at - now).total_seconds()))


def _authenticate(
    request: HTTPConnection,
    find: Callable[[Session], tenants.Principal | None],
    message: str,
    is_ticket: bool = False,
) -> Account:
    farm: Farm = request.app.state.farm
    with farm.database.transaction() as session:
        if (principal := find(session)) is None or principal.state == "revoked":
            raise FarmError("unauthorized", message)
        tenant, key, state = principal
        if state != "active":
            raise inactive_key_error(state)
        # It is written only when it has changed.
        tenant.shared_models = farm.settings.allowed_models
        limits = quotas.effective_limits(tenant, farm.settings)
        actor = audit.Actor("ticket" if is_ticket else "key", key.id)
        account = Account(tenant.name, limits, key.id, key.scope, actor)
        quotas.check_rate_limit(session, tenant.name, limits.requests_per_minute)
    # A WebSocket has no method.
    by_method: Scope = "read" if request.scope.get("method") in ("GET", "HEAD") else "all"
    account.require_scope(_ROUTE_SCOPES.get(request.scope["endpoint"], by_method))
    request.state.caller = account
    return account


def get_caller(request: HTTPConnection) -> Account:
    """Return the account that the request has been authenticated as."""
    caller: Account = request.state.caller
    return caller


def bearer_key(bearer: Bearer) -> str:
    if bearer is None:
        raise FarmError("unauthorized", "Send a key in the header Authorization: Bearer KEY.")
    return bearer.credentials


def inactive_key_error(state: tenants.KeyState) -> FarmError:
    cause = "has expired" if state == "expired" else "was revoked"
    return FarmError("unauthorized", f"This key {cause}. Ask the operator for another.")


def _bearer_account(request: Request, bearer: Bearer) -> Account:
    return authenticate(request, bearer_key(bearer))


def authenticator(dialect: Dialect) -> Callable[..., Account]:
    """Return the dependency that authenticates a request as the dialect's clients send it."""
    if (header := dialect.key_header) is None:
        return _bearer_account
    scheme = APIKeyHeader(name=header.name, scheme_name=header.openapi_scheme, auto_error=False)

    def account(request: Request, value: Annotated[str | None, Depends(scheme)]) -> Account:
        if not (words := (value or "").split()):
            message = f"Send a key in the header {header.name}: {header.template}."
            raise FarmError("unauthorized", message)
        return authenticate(request, words[-1])

    return account


Caller = Annotated[Account, Depends(_bearer_account)]


async def _tenant(caller: Caller) -> str:
    return caller.tenant


TenantName = Annotated[str, Depends(_tenant)]


def model_permission(session: Session, farm: Farm, tenant: str) -> Callable[[str], bool]:
    """Return a predicate for the models that a tenant may use."""
    if tenant == DEFAULT_TENANT:
        return lambda model: True
    default, settings = fleet.default_model(session), farm.settings
    configured = settings.checkpoint("fallback_model")
    defaults = default, fleet.fallback_of(default, fleet.model_workers(session), configured)
    return lambda model: tenants.may_use_model(tenant, model, defaults, settings.allowed_models)


def _may_use_model(farm: FarmDep, tenant: TenantName) -> Callable[[str], bool]:
    with farm.database.transaction() as session:
        return model_permission(session, farm, tenant)


# Whether the caller may use a model. One that it may not use is also hidden from it.
MayUseModel = Annotated[Callable[[str], bool], Depends(_may_use_model)]


def require_job(session: Session, tenant: str, job_id: str, lock: bool = False) -> tables.Job:
    """Return a tenant's job. Another tenant's looks like one that does not exist."""
    is_id = re.fullmatch(tables.ID_PATTERN, job_id)
    if is_id and (job := jobs.find(session, job_id, tenant, lock)):
        return job
    raise FarmError("not_found", f"There is no job {job_id!r}. GET /v1/jobs lists yours.")


async def load_job(farm: Farm, tenant: str, job_id: str) -> tables.Job:
    return await run_query(farm, require_job, tenant, job_id)


async def audit_transcript_read(
    request: Request, job: tables.Job, is_partial: bool = False
) -> None:
    """Record that the caller reads a transcript. Await it before any of that is sent."""
    farm, caller = request.app.state.farm, get_caller(request)
    if is_partial:
        await run_query(farm, caller.audit_poll, "transcript.read", job.id, "partial")
    else:
        await run_query(farm, caller.audit, "transcript.read", job.id)
