"""Where a job's objects lie in the store, and how results are written there.

The store cannot fence a write, so a key that two runs might fill differently holds the task's
token, and only the key that Postgres records counts.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import msgspec
from pydantic import TypeAdapter

from stenofarm.services.s3 import ObjectWriter, Storage
from stenofarm.timebase import Span
from stenofarm.transcript.chunks import ChunkResult, StoredResult, parse_results
from stenofarm.transcript.stitching.speakers import Turn, decode_turns

Results = list[tuple[Span, ChunkResult]]
_RESULTS = TypeAdapter(Results)


class VoiceEmbedding(msgspec.Struct, frozen=True):
    """A named speaker's embedding. These are stored, so a new field needs a default."""

    name: str
    # The embedding network's identity. Embeddings of two networks cannot be compared.
    network: str
    # The speech that it was taken from.
    samples: int
    # From `diarization.identification.make_templates`.
    embedding: bytes


def job_prefix(job_id: str) -> str:
    return f"jobs/{job_id}/"


def audio_prefix(job_id: str) -> str:
    return f"{job_prefix(job_id)}audio/"


def audio_key(job_id: str, token: str = "upload") -> str:
    """The recording as it was sent or fetched, or its masked copy."""
    return audio_prefix(job_id) + token


def chunks_prefix(job_id: str) -> str:
    return f"{job_prefix(job_id)}chunks/"


def chunks_key(job_id: str, first_chunk: int, token: str) -> str:
    """16 kHz mono little-endian 16-bit PCM: the chunks of one task, end to end."""
    return f"{chunks_prefix(job_id)}{first_chunk:06}-{token}.pcm"


def embeddings_key(job_id: str, ordinal: int, token: str) -> str:
    """Speaker embeddings can identify people, so they are kept and erased with the chunks."""
    return f"{chunks_prefix(job_id)}{ordinal:06}-{token}.voices"


def references_key(job_id: str, token: str) -> str:
    """The embeddings of a request's reference clips, which are erased with the chunks too."""
    return f"{chunks_prefix(job_id)}{token}.references"


def channel_activity_key(job_id: str, token: str) -> str:
    """The turns of a downmixed recording's channels. Only diarization reads them."""
    return f"{chunks_prefix(job_id)}{token}.activity"


def source_credentials_key(job_id: str, token: str) -> str:
    """These are kept with the chunks, since a retry needs them for just as long."""
    return f"{chunks_prefix(job_id)}{token}.credentials"


def webhook_credentials_key(job_id: str, token: str) -> str:
    return f"{job_prefix(job_id)}webhook/{token}.credentials"


def speakers_key(job_id: str, token: str) -> str:
    return f"{job_prefix(job_id)}speakers/{token}.json"


def results_key(job_id: str, first_chunk: int, token: str) -> str:
    return f"{job_prefix(job_id)}results/{first_chunk:06}-{token}.json"


def transcript_key(job_id: str, token: str) -> str:
    return f"{job_prefix(job_id)}transcripts/{token}.json"


def write_results(storage: Storage, key: str, results: Results) -> None:
    storage.put(key, _RESULTS.dump_json(results))


def load_results(storage: Storage, key: str) -> Results:
    """Read one task's results as models, to be changed and written again."""
    return _RESULTS.validate_json(storage.get(key))


def iter_results(storage: Storage, keys: Iterable[str]) -> Iterator[tuple[Span, StoredResult]]:
    """Stream results for stitching, one object at a time."""
    for key in keys:
        yield from parse_results(storage.get(key))


def read_turns(storage: Storage, key: str | None) -> list[Turn] | None:
    return decode_turns(storage.get(key)) if key else None


def write_voices(storage: Storage, key: str, voices: Sequence[VoiceEmbedding]) -> None:
    storage.put(key, msgspec.msgpack.encode(voices))


def read_voices(storage: Storage, key: str) -> list[VoiceEmbedding]:
    return msgspec.msgpack.decode(storage.get(key), type=list[VoiceEmbedding])


def write_whole(storage: Storage, key: str, blocks: Iterable[bytes]) -> ObjectWriter:
    """Store all of `blocks` as one object, or leave nothing."""
    upload = ObjectWriter(storage, key)
    try:
        for block in blocks:
            upload.write(block)
        upload.finish()
    except Exception:
        # The first failure is the one that decides what becomes of the task.
        with suppress(Exception):
            upload.discard()
        raise
    return upload
