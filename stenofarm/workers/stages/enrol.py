"""Known voices in the diarize worker: embeds one for its enrolment, and names a job's speakers."""

from collections.abc import Sequence

import numpy as np
from botocore.exceptions import ClientError

from stenofarm.diarization.embeddings import SpeakerNetworks
from stenofarm.diarization.identification import find_main_speaker, identify, make_templates
from stenofarm.diarization.speakers import Speakers
from stenofarm.errors import FarmError
from stenofarm.farm import Farm
from stenofarm.models import tasks, voices
from stenofarm.models.chunks import ChunkBatch
from stenofarm.models.voices import Enrolment
from stenofarm.services import objects
from stenofarm.services.objects import VoiceEmbedding
from stenofarm.services.s3 import is_missing
from stenofarm.timebase import to_samples, to_seconds
from stenofarm.workers.process.leases import Lease
from stenofarm.workers.stages.chunk_audio import read_chunks

# A clip may have a few words of someone else, who is left out.
_MIN_SHARE_OF_CLIP = 0.75


def enrol(farm: Farm, lease: Lease, networks: SpeakerNetworks) -> None:
    """An enrolment's second stage: embed the speech that `extract` has stored."""
    claim, enrolment = lease.claim, Enrolment.from_payload(lease.claim.payload)
    batch = ChunkBatch.from_payload(claim.payload["batch"])
    clip = read_chunks(farm.storage, batch)[0] if batch.samples else np.empty(0, np.float32)
    speech, share = find_main_speaker(networks, clip)
    lease.progress()
    if len(speech) < to_samples(enrolment.min_seconds):
        raise _too_little_speech_error(enrolment, len(speech))
    if enrolment.speaker is None and share < _MIN_SHARE_OF_CLIP:
        raise FarmError(
            "several_speakers",
            "Several people seem to speak in the clip. Send one of a single voice, or transcribe "
            "it with diarize=true and enrol a speaker of that job.",
        )
    templates = make_templates(networks, speech)
    key = objects.references_key(claim.job_id, claim.token)
    embedded = VoiceEmbedding(enrolment.name, networks.identity, len(speech), templates)
    objects.write_voices(farm.storage, key, [embedded])
    with farm.database.transaction() as session:
        voices.finish_enrol(session, *tasks.lock_if_leased(session, claim), key)


def name_speakers(
    farm: Farm, lease: Lease, networks: SpeakerNetworks, speakers: Speakers
) -> dict[int, str]:
    """Return the names of a job's known speakers, by number. Record any voices that it cannot use.

    The job's own references go first. A person whom the tenant has also enrolled would otherwise
    match two names, and so get neither.
    """
    with farm.database.transaction() as session:
        job, _ = tasks.lock_if_leased(session, lease.claim)
        enrolled = voices.load_embeddings(session, job.tenant)
    references = _read_references(farm, job.references_key)
    names: dict[int, str] = {}
    for group in (references or [], enrolled):
        usable = [(v.name, v.embedding) for v in group if v.network == networks.identity]
        for speaker, name in identify(speakers.clusters, usable).items():
            if name.casefold() not in map(str.casefold, names.values()):
                names.setdefault(speaker, name)
    if (warning := _warning(references, enrolled, networks.identity)) != job.voices_warning:
        with farm.database.transaction() as session:
            job, _ = tasks.lock_if_leased(session, lease.claim)
            job.voices_warning = warning
    return names


def _read_references(farm: Farm, key: str | None) -> list[VoiceEmbedding] | None:
    """Return the job's references, or None if they have been erased, as before a late retry."""
    try:
        return objects.read_voices(farm.storage, key) if key else []
    except ClientError as error:
        if is_missing(error):
            return None
        raise


def _warning(
    references: Sequence[VoiceEmbedding] | None, enrolled: Sequence[VoiceEmbedding], network: str
) -> str | None:
    """Describe the voices that were not compared. It names nobody, as it outlives their erasure."""
    if references is None or any(voice.network != network for voice in references):
        return (
            "The request's reference clips were not used: they have been erased, or were embedded "
            "by another network. Send the request again."
        )
    usable = {voice.name.casefold() for voice in enrolled if voice.network == network}
    if unusable := {voice.name.casefold() for voice in enrolled} - usable:
        return (
            f"{len(unusable)} known voice(s) were not compared, as they were enrolled with another "
            f"embedding network than {network}. GET /v1/voices shows which. Enrol them again."
        )
    return None


def _too_little_speech_error(enrolment: Enrolment, samples: int) -> FarmError:
    source = "The clip has" if enrolment.speaker is None else "That speaker has"
    return FarmError(
        "too_little_speech",
        f"{source} {to_seconds(samples):.1f} s of clear speech by one voice, and "
        f"{enrolment.min_seconds:g} s is the least. Use a recording in which they say more.",
    )
