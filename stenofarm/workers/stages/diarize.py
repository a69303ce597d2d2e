"""The diarize stage: take voiceprints from each batch of chunks, then find the speakers in them."""

import threading
from collections.abc import Callable

from stenofarm.diarization.clustering import Count, find_turns
from stenofarm.diarization.embeddings import Networks, decode_pieces, encode_pieces, listen
from stenofarm.farm import Farm
from stenofarm.models import chunks, jobs, speakers, tasks
from stenofarm.services import objects
from stenofarm.settings import Settings
from stenofarm.transcript.speakers import encode_turns
from stenofarm.workers.process.leases import Lease
from stenofarm.workers.stages.chunk_audio import read_chunks


def load_networks(settings: Settings) -> Networks:
    """Imports are local, so that a worker that is never needed stays small."""
    from stenofarm.diarization.networks import EMBEDDING, SEGMENTATION, OnnxNetworks, locate

    folder = settings.speaker_models
    return OnnxNetworks(locate(SEGMENTATION, folder), locate(EMBEDDING, folder))


class Diarizer:
    def __init__(self, load: Callable[[Settings], Networks] = load_networks) -> None:
        self._load = load
        self._loading = threading.Lock()
        self._networks: Networks | None = None

    def diarize(self, farm: Farm, lease: Lease) -> None:
        with farm.database.transaction() as session:
            job, _ = tasks.hold(session, lease.claim)
            jobs.start(session, job.id)
        if speakers.is_clustering(lease.claim.payload):
            _cluster(farm, lease)
        else:
            self._listen(farm, lease)

    def _listen(self, farm: Farm, lease: Lease) -> None:
        with self._loading:
            networks = self._networks = self._networks or self._load(farm.settings)
        claim, batch = lease.claim, chunks.Batch.from_payload(lease.claim.payload)
        audio = zip(batch.spans, read_chunks(farm.storage, batch), strict=True)
        key = objects.pieces_key(claim.job_id, claim.ordinal, claim.token)
        farm.storage.put(key, encode_pieces(list(listen(networks, lease.following(audio)))))
        with farm.database.transaction() as session:
            speakers.finish_listening(session, *tasks.hold(session, claim), key)


def _cluster(farm: Farm, lease: Lease) -> None:
    with farm.database.transaction() as session:
        job, _ = tasks.hold(session, lease.claim)
        keys = speakers.piece_keys(session, job)
    exactly = job.options.speakers
    count = Count(exactly or job.options.min_speakers, exactly or job.options.max_speakers)
    turns = find_turns(
        lambda: (decode_pieces(farm.storage.get(key)) for key in lease.following(keys)), count
    )
    key = objects.speakers_key(job.id, lease.claim.token)
    farm.storage.put(key, encode_turns(turns))
    with farm.database.transaction() as session:
        job, task = tasks.hold(session, lease.claim)
        tasks.finish(session, task)
        job.speakers_key = key
        chunks.settle(session, job)
