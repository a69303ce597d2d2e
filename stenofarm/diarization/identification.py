"""Open-set speaker identification: gives a recording's speakers the names of known voices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stenofarm.diarization.clustering import (
    Clusters,
    SpeakerCount,
    find_speakers,
    normalised_cosine,
)
from stenofarm.diarization.embeddings import SpeakerSegment

_THRESHOLD = 0.8


@dataclass(frozen=True)
class MainVoice:
    """The speaker who talks most in a clip."""

    cluster: Clusters
    samples: int
    # Of all the clip's speech.
    share: float


def main_voice(segments: Sequence[SpeakerSegment]) -> MainVoice | None:
    """Diarize a clip, and return its main speaker, or None if it has no clean speech."""
    speakers = find_speakers(lambda: [segments], SpeakerCount())
    if not len(speakers.clusters):
        return None
    spoken = np.zeros(len(speakers.clusters), np.int64)
    for turn in speakers.turns:
        spoken[turn.speaker] += turn.end - turn.start
    main = int(spoken.argmax())
    return MainVoice(
        speakers.clusters[main : main + 1], int(spoken[main]), spoken[main] / spoken.sum()
    )


def encode_voice(cluster: Clusters) -> bytes:
    return cluster.rows.astype("<f4").tobytes()


def identify(speakers: Clusters, voices: Sequence[tuple[str, bytes]]) -> dict[int, str]:
    if not voices or not len(speakers):
        return {}
    known = Clusters(np.array([np.frombuffer(each, "<f4") for _, each in voices], np.float64))
    scores = normalised_cosine(speakers, known)
    return {
        speaker: voices[best][0]
        for speaker, best in enumerate(scores.argmax(axis=1).tolist())
        if scores[speaker, best] >= _THRESHOLD and scores[:, best].argmax() == speaker
    }
