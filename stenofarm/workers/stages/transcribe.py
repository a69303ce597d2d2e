"""The stages that need a model: transcribing a batch of chunks, and finding a job's language."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from stenofarm.farm import Farm
from stenofarm.models import auto, chunks, jobs, tasks
from stenofarm.models.tables import Job
from stenofarm.services import objects
from stenofarm.speech.recogniser import Recogniser, RecognitionOptions
from stenofarm.speech.scheduling import cancelled_by, reporting_progress
from stenofarm.timebase import to_seconds
from stenofarm.transcript.stitch import stitch
from stenofarm.workers.process.leases import Lease
from stenofarm.workers.stages.chunk_audio import read_chunks


@dataclass(frozen=True)
class Transcriber:
    recogniser: Recogniser
    accelerator: str
    # Gets a task's seconds of audio, and the seconds that it took.
    on_timed: Callable[[float, float], None]

    def transcribe(self, farm: Farm, lease: Lease) -> None:
        claim, job = lease.claim, _start(farm, lease)
        options = _options(job)
        batch = chunks.Batch.from_payload(claim.payload)
        if again := claim.payload.get("again"):
            results = objects.load_results(farm.storage, claim.payload["results"])
            anew = self._recognise(farm, lease, [batch.singles()[i] for i in again], options)
            for index, (span, result) in zip(again, anew, strict=True):
                heard = results[index][1].language_probabilities.get(result.language, 0)
                results[index] = span, result.heard_with(heard) if options.language else result
        else:
            results = self._recognise(farm, lease, [batch], options)
        key = objects.results_key(job.id, claim.ordinal, claim.token)
        objects.write_results(farm.storage, key, results)
        with farm.database.transaction() as session:
            chunks.finish_batch(session, *tasks.hold(session, claim), key, self.accelerator)

    def identify(self, farm: Farm, lease: Lease) -> None:
        """The sample is transcribed, not just listened to, so that only speech has a vote."""
        job = _start(farm, lease)
        sample = [chunks.Batch.from_payload(each) for each in lease.claim.payload["batches"]]
        given = _options(job)
        options = RecognitionOptions(languages=given.languages, vad=given.vad)
        results = self._recognise(farm, lease, sample, options)
        heard = stitch(
            results, length=job.length or 0, damaged=[], model=job.model, word_timestamps=False
        )
        with farm.database.transaction() as session:
            auto.finish_listening(session, *tasks.hold(session, lease.claim), heard.language)

    def _recognise(
        self, farm: Farm, lease: Lease, batches: Sequence[chunks.Batch], options: RecognitionOptions
    ) -> objects.Results:
        start = time.perf_counter()
        audio = [chunk for batch in batches for chunk in read_chunks(farm.storage, batch)]
        with cancelled_by(lease.check), reporting_progress(lease.progress):
            results = self.recogniser.transcribe(audio, options)
        self.on_timed(to_seconds(sum(map(len, audio))), time.perf_counter() - start)
        lease.progress()
        places = [each for batch in batches for each in zip_longest(batch.spans, batch.channels)]
        return [
            (span, result if channel is None else result.model_copy(update={"channel": channel}))
            for (span, channel), result in zip(places, results, strict=True)
        ]


def _options(job: Job) -> RecognitionOptions:
    given, voted = job.options, job.voted_languages or []
    return RecognitionOptions(
        language=voted[0] if len(voted) == 1 else given.language,
        prompt=given.prompt,
        hotwords=tuple(given.hotwords),
        languages=tuple(voted or given.languages),
        may_switch=len(voted) > 1,
        task=given.task,
        vad=given.vad,
        verbatim=given.verbatim,
        logits_filters=given.named_filters,
        top_logprobs=given.top_logprobs,
    )


def _start(farm: Farm, lease: Lease) -> Job:
    with farm.database.transaction() as session:
        job, _ = tasks.hold(session, lease.claim)
        if job.status == "queued":
            jobs.start(session, job.id)
    return job
