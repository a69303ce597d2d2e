"""The transcribe stage: recognise and time the words of one batch of chunks."""

from itertools import accumulate

import numpy as np

from stenofarm import objects
from stenofarm.farm import Farm
from stenofarm.models import chunks, jobs, tasks
from stenofarm.speech.backend import Floats
from stenofarm.speech.recogniser import Recogniser, RecognitionOptions
from stenofarm.storage import Storage
from stenofarm.workers.leases import Lease

SAMPLE_BYTES = 2
FULL_SCALE = np.float32(32768)


def transcribe(recogniser: Recogniser, farm: Farm, lease: Lease) -> None:
    claim = lease.claim
    with farm.database.transaction() as session:
        job, _ = tasks.hold(session, claim)
        jobs.start(session, job.id)
    batch = chunks.Batch.from_payload(claim.payload)
    options = RecognitionOptions(
        language=job.options.get("language"),
        prompt=job.options.get("prompt", ""),
        hotwords=tuple(job.options.get("hotwords", ())),
    )
    results = recogniser.transcribe(_read(farm.storage, batch), options)
    lease.progress()
    key = objects.results_key(job.id, claim.ordinal, claim.token)
    objects.write_results(farm.storage, key, list(zip(batch.spans, results, strict=True)))
    with farm.database.transaction() as session:
        chunks.finish_batch(session, *tasks.hold(session, claim), key)


def _read(storage: Storage, batch: chunks.Batch) -> list[Floats]:
    part = range(batch.offset * SAMPLE_BYTES, (batch.offset + batch.samples) * SAMPLE_BYTES)
    samples = np.frombuffer(storage.get(batch.key, part), "<i2").astype(np.float32) / FULL_SCALE
    ends = list(accumulate(span.length for span in batch.spans))
    return np.split(samples, ends[:-1])
