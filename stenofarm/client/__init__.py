"""A small typed client for a farm's HTTP API."""

from stenofarm.client.client import Client
from stenofarm.client.connection import StenofarmError
from stenofarm.client.transcripts import Paragraph
from stenofarm.schemas.archive import Edit, Hit, Revision
from stenofarm.schemas.batches import Batch, BatchCounts, BatchItem
from stenofarm.schemas.controls import AuditEvent, Key, Retention
from stenofarm.schemas.responses import Fleet, Job, Usage, Voice, WebhookEvent, WebhookSecret
from stenofarm.transcript.types import Gap, Notice, Segment, Transcript, Word

__all__ = [
    "AuditEvent",
    "Batch",
    "BatchCounts",
    "BatchItem",
    "Client",
    "Edit",
    "Fleet",
    "Gap",
    "Hit",
    "Job",
    "Key",
    "Notice",
    "Paragraph",
    "Retention",
    "Revision",
    "Segment",
    "StenofarmError",
    "Transcript",
    "Usage",
    "Voice",
    "WebhookEvent",
    "WebhookSecret",
    "Word",
]
