"""Log lines on stderr."""

import logging

# These would repeat every URL, which may hold a secret, or every message.
_TALKATIVE = ("httpx2", "httpcore2", "botocore", "celery", "alembic", "huggingface_hub")


def configure() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s %(message)s")
    for name in _TALKATIVE:
        logging.getLogger(name).setLevel(logging.WARNING)
