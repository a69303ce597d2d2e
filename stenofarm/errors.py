"""The error codes, with each one's HTTP status and retryability, and the exceptions."""

from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, Literal, NamedTuple

MAX_DESCRIBED_ERRORS = 5


class ErrorKind(NamedTuple):
    # Of a response that refuses a request. None for a code of a job, a live stream, a command or
    # the client. An enrolment that fails with one answers 422, or 503 if the fault is the farm's.
    status: int | None
    # Who has to change something. A "worker" is the farm too, but its messages describe its
    # machine, so only the operator's tenant may read them.
    fault: Literal["request", "farm", "worker"]
    # The same request may succeed later, with nothing changed.
    retryable: bool = False


ERROR_CODES: dict[str, ErrorKind] = {
    # Refusals of a request.
    "malformed_request": ErrorKind(400, "request"),
    "unauthorized": ErrorKind(401, "request"),
    "forbidden": ErrorKind(403, "request"),
    "model_refused": ErrorKind(403, "request"),
    "storage_limit": ErrorKind(403, "request"),
    "voice_limit": ErrorKind(403, "request"),
    "not_found": ErrorKind(404, "request"),
    "method_not_allowed": ErrorKind(405, "request"),
    "request_timeout": ErrorKind(408, "request", retryable=True),
    "batch_ended": ErrorKind(409, "request"),
    "credentials_erased": ErrorKind(409, "request"),
    "idempotency_conflict": ErrorKind(409, "request"),
    "job_ended": ErrorKind(409, "request"),
    "no_transcript": ErrorKind(409, "request"),
    "not_ready": ErrorKind(409, "request", retryable=True),
    "stale_revision": ErrorKind(409, "request"),
    "upload_incomplete": ErrorKind(409, "request"),
    "upload_used": ErrorKind(409, "request"),
    "audio_erased": ErrorKind(410, "request"),
    "recording_lost": ErrorKind(410, "farm"),
    "transcript_lost": ErrorKind(410, "farm"),
    "too_large": ErrorKind(413, "request"),
    "unsupported_media_type": ErrorKind(415, "request"),
    "bad_range": ErrorKind(416, "request"),
    "address_refused": ErrorKind(422, "request"),
    "bucket_refused": ErrorKind(422, "request"),
    "bucket_unusable": ErrorKind(422, "request"),
    "empty_file": ErrorKind(422, "request"),
    "invalid_option": ErrorKind(422, "request"),
    "invalid_parameter": ErrorKind(422, "request"),
    "no_recording": ErrorKind(422, "request"),
    "no_such_speaker": ErrorKind(422, "request"),
    "several_speakers": ErrorKind(422, "request"),
    "too_little_speech": ErrorKind(422, "request"),
    "unknown_filter": ErrorKind(422, "request"),
    "unknown_language": ErrorKind(422, "request"),
    "unknown_model": ErrorKind(422, "request"),
    "unknown_option": ErrorKind(422, "request"),
    "unsupported_option": ErrorKind(422, "request"),
    "upgrade_required": ErrorKind(426, "request"),
    "queue_full": ErrorKind(429, "request", retryable=True),
    "rate_limited": ErrorKind(429, "request", retryable=True),
    "too_many_uploads": ErrorKind(429, "request", retryable=True),
    "bad_setting": ErrorKind(500, "worker"),
    "enrol_failed": ErrorKind(500, "farm"),
    "extract_failed": ErrorKind(500, "farm"),
    "internal_error": ErrorKind(500, "farm"),
    "schema_outdated": ErrorKind(500, "farm"),
    "unavailable": ErrorKind(503, "farm", retryable=True),
    "disk_full": ErrorKind(507, "farm"),
    # A job's recording.
    "fetch_failed": ErrorKind(None, "request"),
    "no_audio": ErrorKind(None, "request"),
    "no_such_track": ErrorKind(None, "request"),
    "not_media": ErrorKind(None, "request"),
    "redaction_language": ErrorKind(None, "request"),
    "too_long": ErrorKind(None, "request"),
    "too_many_channels": ErrorKind(None, "request"),
    "upload_corrupt": ErrorKind(None, "request"),
    # A job's stages.
    "chunk_failed": ErrorKind(None, "farm"),
    "filter_failed": ErrorKind(None, "farm"),
    "identify_failed": ErrorKind(None, "farm"),
    "no_worker": ErrorKind(None, "farm"),
    "prepare_failed": ErrorKind(None, "farm"),
    "redact_failed": ErrorKind(None, "farm"),
    "reduce_failed": ErrorKind(None, "farm"),
    # A batch, and its items.
    "bad_key": ErrorKind(None, "request"),
    "batch_failed": ErrorKind(None, "farm"),
    "output_exists": ErrorKind(None, "request"),
    "superseded": ErrorKind(None, "request"),
    "write_failed": ErrorKind(None, "farm"),
    # Loading a model.
    "bad_checkpoint": ErrorKind(None, "worker"),
    "bad_kernels": ErrorKind(None, "worker"),
    "engine_failed": ErrorKind(None, "worker"),
    "model_unavailable": ErrorKind(None, "worker"),
    "out_of_memory": ErrorKind(None, "worker"),
    "self_check_failed": ErrorKind(None, "worker"),
    "vllm_missing": ErrorKind(None, "worker"),
    "vllm_too_old": ErrorKind(None, "worker"),
    # A live stream.
    "idle": ErrorKind(None, "request"),
    "malformed_frame": ErrorKind(None, "request"),
    "no_capacity": ErrorKind(None, "farm", retryable=True),
    "preempted": ErrorKind(None, "farm", retryable=True),
    "worker_lost": ErrorKind(None, "farm", retryable=True),
    # A dialect, which sets the status itself.
    "not_completed": ErrorKind(None, "request"),
    # The client.
    "cancelled": ErrorKind(None, "request"),
    "file_changed": ErrorKind(None, "request"),
    "unexpected_reply": ErrorKind(None, "farm"),
    "unreachable": ErrorKind(None, "farm", retryable=True),
    # The commands.
    "already_running": ErrorKind(None, "farm"),
    "bad_address": ErrorKind(None, "request"),
    "bad_data_folder": ErrorKind(None, "request"),
    "bad_output": ErrorKind(None, "request"),
    "bad_state": ErrorKind(None, "farm"),
    "install_failed": ErrorKind(None, "farm"),
    "port_unavailable": ErrorKind(None, "farm"),
    "start_failed": ErrorKind(None, "farm"),
}


def error_kind(code: str) -> ErrorKind:
    """Look a code up. One that only a newer part of the farm knows is the farm's fault."""
    return ERROR_CODES.get(code, ErrorKind(None, "farm"))


def is_farm_fault(code: str) -> bool:
    return error_kind(code).fault != "request"


class FarmError(Exception):
    """An expected failure: a `code` from `ERROR_CODES`, and the cause and the way out in words.

    It refuses a request. In a stage it fails the job at once, unless a subclass says otherwise.
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message

    @property
    def retryable(self) -> bool:
        return error_kind(self.code).retryable


class LimitError(FarmError):
    """A tenant is at one of its limits. The same request may pass after `retry_after` seconds."""

    def __init__(self, code: str, message: str, retry_after: int) -> None:
        super().__init__(code, message)
        self.retry_after = retry_after


class TransientFetchError(FarmError):
    """A recording's host is busy or broke off. The fetch is retried before the job fails."""


class DiskFullError(FarmError):
    """The farm's data disk is down to its reserve. A job that has its recording waits for room."""


class EngineLostError(Exception):
    """The inference engine has died or hung, so its worker has to exit."""


def data_gone() -> FarmError:
    return FarmError("not_found", "The job's data is gone. It may just have been erased.")


def first_line(error: BaseException) -> str:
    """Return another library's error in a form to quote within one of our sentences."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def suggest_name(unknown: str, known: Collection[str], before_list: str) -> str:
    """Return a sentence that offers the closest known name, or else lists them all."""
    if close := get_close_matches(unknown[:100], known, n=1):
        return f"Did you mean {close[0]}?"
    return f"{before_list} {', '.join(known) or 'none'}."


def describe_validation_errors(errors: Sequence[Mapping[str, Any]], skip: int = 0) -> str:
    """Write the first few of Pydantic's errors as sentences that begin with their field's name."""
    sentences = [
        f"{'.'.join(map(str, error['loc'][skip:] or error['loc']))[:100]}: "
        f"{error['msg'].removeprefix('Value error, ').rstrip('.')[:500]}."
        for error in errors[:MAX_DESCRIBED_ERRORS]
    ]
    if len(errors) > MAX_DESCRIBED_ERRORS:
        sentences.append(f"There are {len(errors) - MAX_DESCRIBED_ERRORS} more faults.")
    return " ".join(sentences)
