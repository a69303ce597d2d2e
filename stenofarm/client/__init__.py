"""A small typed client for a farm's HTTP API."""

from stenofarm.client.client import Client
from stenofarm.client.connection import StenofarmError
from stenofarm.schemas.controls import AuditEvent, Key, Retention
from stenofarm.schemas.responses import Fleet, Job, Usage, Voice, WebhookEvent, WebhookSecret
from stenofarm.transcript.types import Gap, Notice, Segment, Transcript, Word

__all__ = [
    "AuditEvent",
    "Client",
    "Fleet",
    "Gap",
    "Job",
    "Key",
    "Notice",
    "Retention",
    "Segment",
    "StenofarmError",
    "Transcript",
    "Usage",
    "Voice",
    "WebhookEvent",
    "WebhookSecret",
    "Word",
]
