"""Logging to stderr, as JSON or as text.

An exception's message may quote a URL, a prompt or a transcript. So a record has its type and its
stack, and has the message only if STENOFARM_LOG_ERRORS is `full`.
"""

import json
import logging
import os
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

# At INFO these log every URL, which may hold a secret, or every message.
_NOISY_LOGGERS = ("httpx2", "httpcore2", "botocore", "celery", "alembic", "huggingface_hub")
_RECORD_ATTRIBUTES = {
    *vars(logging.makeLogRecord({})),
    "message",
    "asctime",
    "color_message",
    "data",
}

_context_fields: ContextVar[Mapping[str, object] | None] = ContextVar("subject", default=None)


@contextmanager
def context(**fields: object) -> Iterator[None]:
    """Add these fields to every record that this thread logs in the block."""
    previous = _context_fields.set(fields)
    try:
        yield
    finally:
        _context_fields.reset(previous)


class Formatter(logging.Formatter):
    """Formats a record as JSON or text.

    It reads the environment itself, since vLLM's processes create one without any settings.
    """

    def __init__(self, structured: bool) -> None:
        super().__init__()
        default = "json" if structured and not sys.stderr.isatty() else "text"
        self._as_json = (os.environ.get("STENOFARM_LOG_FORMAT") or default).lower() == "json"
        self._error_messages = os.environ.get("STENOFARM_LOG_ERRORS", "").lower() == "full"

    def format(self, record: logging.LogRecord) -> str:
        extra = {
            name: value for name, value in vars(record).items() if name not in _RECORD_ATTRIBUTES
        }
        fields = {**(_context_fields.get() or {}), **extra}
        error = record.exc_info[1] if record.exc_info else None
        if self._as_json:
            line = {
                "time": datetime.fromtimestamp(record.created, UTC).isoformat("T", "milliseconds"),
                "level": record.levelname.lower(),
                "logger": record.name,
                "message": record.getMessage(),
                **fields,
                **({"exception": self._describe(error)} if error else {}),
            }
            return json.dumps(line, default=str)
        head = f"{self.formatTime(record)} {record.levelname} {record.name} {record.getMessage()}"
        text = " ".join([head, *(f"{name}={value}" for name, value in fields.items())])
        return f"{text}\n{self._describe(error)}" if error else text

    def _describe(self, error: BaseException) -> str:
        if self._error_messages:
            return "".join(traceback.format_exception(error)).rstrip()
        stack = "".join(traceback.format_tb(error.__traceback__))
        cause = f", from {type(error.__cause__).__name__}" if error.__cause__ else ""
        return f"{stack}{type(error).__name__}{cause}"


def configure(level: int = logging.INFO, *, structured: bool = False) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(structured))
    logging.basicConfig(level=level, handlers=[handler])
    for name in _NOISY_LOGGERS:
        logging.getLogger(name).setLevel(logging.WARNING)
