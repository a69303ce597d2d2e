"""Log lines on stderr."""

import logging

# These would repeat every URL, which may hold a secret, or every message.
_TALKATIVE = ("httpx2", "httpcore2", "botocore", "celery", "alembic", "huggingface_hub")


def configure(level: int = logging.INFO) -> None:
    logging.basicConfig(level=level, format="%(asctime)s %(levelname)s %(name)s %(message)s")
    for name in _TALKATIVE:
        logging.getLogger(name).setLevel(logging.WARNING)
