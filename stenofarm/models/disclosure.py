"""What a tenant is told of a worker's own faults. Their messages describe the worker's disk."""

import logging
import re

from stenofarm.errors import PermanentError
from stenofarm.models.tenants import DEFAULT_TENANT

logger = logging.getLogger(__name__)

CANNOT_LOAD = "A worker could not load a model. The operator finds the cause in the workers' logs."
_FILTER_FAILED = "A logits filter failed on the worker. Leave it out, or tell the operator."

_LOADING_CODES = {
    *("bad_checkpoint", "bad_kernels", "bad_setting", "engine_failed", "model_unavailable"),
    *("out_of_memory", "self_check_failed", "vllm_missing", "vllm_too_old"),
}
# A filter's exception is worth passing on, as it may be about the tenant's own arguments.
_ABOUT_FILES = re.compile(r"\[Errno|/\w")


def told(tenant: str, code: str, message: str) -> str:
    """Give an error's message as this tenant may read it. The operator reads all of it."""
    if tenant == DEFAULT_TENANT:
        return message
    if code == "filter_failed" and _ABOUT_FILES.search(message):
        return _FILTER_FAILED
    return CANNOT_LOAD if code in _LOADING_CODES else message


def log_if_withheld(error: PermanentError) -> None:
    """Leave the cause for the operator. Other errors' messages may quote a tenant's text."""
    if error.code in _LOADING_CODES:
        logger.warning("Could not load a model. %s", error.message, extra={"code": error.code})
