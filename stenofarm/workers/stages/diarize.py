"""The diarize stage: embed each batch's speakers, and cluster them once the words are known."""

import threading
from collections.abc import Callable, Iterator
from itertools import zip_longest

from msgspec.structs import replace

from stenofarm.audio.pcm import Mono
from stenofarm.diarization.clustering import SpeakerCount
from stenofarm.diarization.embeddings import (
    SpeakerNetworks,
    SpeakerSegment,
    decode_segments,
    embed_by_channel_activity,
    embed_chunks,
    encode_segments,
)
from stenofarm.diarization.speakers import find_speakers, fit_to_channel_activity
from stenofarm.diarization.words import WordTimes, reassign_short_sentences
from stenofarm.farm import Farm
from stenofarm.models import chunks, jobs, pipeline, tasks
from stenofarm.models.tables import Job
from stenofarm.options import JobOptions
from stenofarm.services import objects
from stenofarm.settings import Settings
from stenofarm.transcript.chunks import SpanResult
from stenofarm.transcript.stitching.speakers import Turn, encode_turns
from stenofarm.workers.process.leases import Lease
from stenofarm.workers.stages.chunk_audio import read_chunks
from stenofarm.workers.stages.enrol import enrol, name_speakers


def load_networks(settings: Settings) -> SpeakerNetworks:
    """Load the speaker networks, and check them. Only this imports onnxruntime."""
    from stenofarm.diarization.networks import EMBEDDING, SEGMENTATION, OnnxNetworks, locate
    from stenofarm.diarization.selfcheck import check_networks

    folder = settings.speaker_models
    networks = OnnxNetworks(locate(SEGMENTATION, folder), locate(EMBEDDING, folder))
    if settings.self_check:
        check_networks(networks)
    return networks


class Diarizer:
    """The stage's handler. Its worker loads the networks before the first task."""

    def __init__(self, load: Callable[[Settings], SpeakerNetworks] = load_networks) -> None:
        self._load = load
        self._loading = threading.Lock()
        self._networks: SpeakerNetworks | None = None

    def __call__(self, farm: Farm, lease: Lease) -> None:
        with farm.database.transaction() as session:
            job, _ = tasks.lock_if_leased(session, lease.claim)
            jobs.start(session, job.id)
        if pipeline.is_clustering(lease.claim.payload):
            _cluster(farm, lease, self.networks(farm.settings))
        else:
            _embed(farm, lease, self.networks(farm.settings), job)

    def enrol(self, farm: Farm, lease: Lease) -> None:
        enrol(farm, lease, self.networks(farm.settings))

    def networks(self, settings: Settings) -> SpeakerNetworks:
        with self._loading:
            self._networks = self._networks or self._load(settings)
            return self._networks


diarize = Diarizer()


def _embed(farm: Farm, lease: Lease, networks: SpeakerNetworks, job: Job) -> None:
    claim, batch = lease.claim, chunks.ChunkBatch.from_payload(lease.claim.payload)
    activity = _channel_activity(farm, job)
    audio = zip_longest(batch.spans, read_chunks(farm.storage, batch), batch.channels)
    segments: list[SpeakerSegment] = []
    for span, samples, channel in lease.with_progress(audio):
        if activity:
            segments += embed_by_channel_activity(networks, span, samples, activity)
        else:
            segments += embed_chunks(networks, [(span, samples)], channel)
    key = objects.embeddings_key(claim.job_id, claim.ordinal, claim.token)
    farm.storage.put(key, encode_segments(segments))
    with farm.database.transaction() as session:
        pipeline.finish_embedding(session, *tasks.lock_if_leased(session, claim), key)


def _cluster(farm: Farm, lease: Lease, networks: SpeakerNetworks) -> None:
    with farm.database.transaction() as session:
        job, task = tasks.lock_if_leased(session, lease.claim)
        if delay := pipeline.clustering_delay(session, job):
            tasks.requeue(session, task, delay)
            return
        keys = pipeline.embedding_keys(session, job)
        batches = chunks.list_batches(session, job)
        result_keys = chunks.result_keys(session, job.id)
    word_times = WordTimes(objects.iter_results(farm.storage, lease.with_progress(result_keys)))

    def segments() -> Iterator[list[SpeakerSegment]]:
        for key in lease.with_progress(keys):
            yield word_times.discount_wordless(decode_segments(farm.storage.get(key)))

    def transcribed_chunks() -> Iterator[tuple[SpanResult, Mono]]:
        for batch, key in lease.with_progress(zip(batches, result_keys, strict=False)):
            results = objects.iter_results(farm.storage, [key])
            yield from zip(results, read_chunks(farm.storage, batch), strict=True)

    activity = _channel_activity(farm, job)
    speaking = {turn.channel for turn in activity} or word_times.channels
    speakers = find_speakers(segments, _speaker_count(job.options), speaking)
    if activity:
        speakers = fit_to_channel_activity(speakers, activity)
    turns = reassign_short_sentences(networks, speakers, transcribed_chunks())
    names = name_speakers(farm, lease, networks, speakers)
    key = objects.speakers_key(job.id, lease.claim.token)
    farm.storage.put(key, encode_turns([replace(t, name=names.get(t.speaker)) for t in turns]))
    with farm.database.transaction() as session:
        pipeline.finish_clustering(session, *tasks.lock_if_leased(session, lease.claim), key)


def _speaker_count(options: JobOptions) -> SpeakerCount:
    exactly = options.speakers
    return SpeakerCount(exactly or options.min_speakers, exactly or options.max_speakers)


def _channel_activity(farm: Farm, job: Job) -> list[Turn]:
    """Return the channels' turns, if each party has its own and the job allows so many."""
    with farm.database.transaction() as session:
        key = pipeline.channel_activity_key(session, job)
    activity, most = objects.read_turns(farm.storage, key) or [], _speaker_count(job.options).most
    return [] if most and most < len({turn.channel for turn in activity}) else activity
