"""The diarize stage: take speaker embeddings from each batch of chunks, then cluster them."""

import threading
from collections.abc import Callable

from msgspec.structs import replace

from stenofarm.diarization.clustering import SpeakerCount, find_speakers
from stenofarm.diarization.embeddings import (
    SpeakerNetworks,
    decode_segments,
    embed_chunks,
    encode_segments,
)
from stenofarm.farm import Farm
from stenofarm.models import chunks, jobs, pipeline, tasks
from stenofarm.services import objects
from stenofarm.settings import Settings
from stenofarm.transcript.stitching.speakers import encode_turns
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
            self._embed(farm, lease)

    def enrol(self, farm: Farm, lease: Lease) -> None:
        enrol(farm, lease, self.networks(farm.settings))

    def networks(self, settings: Settings) -> SpeakerNetworks:
        with self._loading:
            self._networks = self._networks or self._load(settings)
            return self._networks

    def _embed(self, farm: Farm, lease: Lease) -> None:
        networks = self.networks(farm.settings)
        claim, batch = lease.claim, chunks.ChunkBatch.from_payload(lease.claim.payload)
        audio = zip(batch.spans, read_chunks(farm.storage, batch), strict=True)
        key = objects.embeddings_key(claim.job_id, claim.ordinal, claim.token)
        farm.storage.put(
            key, encode_segments(list(embed_chunks(networks, lease.with_progress(audio))))
        )
        with farm.database.transaction() as session:
            pipeline.finish_embedding(session, *tasks.lock_if_leased(session, claim), key)


diarize = Diarizer()


def _cluster(farm: Farm, lease: Lease, networks: SpeakerNetworks) -> None:
    with farm.database.transaction() as session:
        job, task = tasks.lock_if_leased(session, lease.claim)
        if delay := pipeline.clustering_delay(session, job):
            tasks.requeue(session, task, delay)
            return
        keys = pipeline.embedding_keys(session, job)
    exactly = job.options.speakers
    count = SpeakerCount(exactly or job.options.min_speakers, exactly or job.options.max_speakers)
    speakers = find_speakers(
        lambda: (decode_segments(farm.storage.get(key)) for key in lease.with_progress(keys)), count
    )
    names = name_speakers(farm, lease, networks, speakers)
    turns = [replace(turn, name=names.get(turn.speaker)) for turn in speakers.turns]
    key = objects.speakers_key(job.id, lease.claim.token)
    farm.storage.put(key, encode_turns(turns))
    with farm.database.transaction() as session:
        pipeline.finish_clustering(session, *tasks.lock_if_leased(session, lease.claim), key)
