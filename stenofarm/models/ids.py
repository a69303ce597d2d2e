"""Identifiers that sort by the time of their making, and cannot be guessed."""

import secrets
import time

PATTERN = r"^[a-z]+_[0-9a-f]{30}$"


def new_id(prefix: str) -> str:
    return f"{prefix}_{time.time_ns() // 1000:014x}{secrets.token_hex(8)}"
