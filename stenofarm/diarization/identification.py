"""Open-set speaker identification: gives a recording's speakers the names of known voices.

A voice is enrolled as templates, each a cluster of embeddings. Bandwidth moves an embedding far,
and makes different people more alike. So a wideband voice also gets templates of itself as
telephones would carry it, and a narrowband template has higher thresholds.
"""

from collections.abc import Iterable, Sequence
from math import ceil
from typing import NamedTuple

import numpy as np

from stenofarm.audio.dsp import Flags, split_frames
from stenofarm.audio.pcm import Mono, to_floats, to_pcm
from stenofarm.diarization.clustering import SpeakerCount
from stenofarm.diarization.clusters import Clusters, normalised_cosine
from stenofarm.diarization.embeddings import (
    EMBEDDING_SAMPLES,
    Floats,
    SpeakerNetworks,
    embed_chunks,
    l2_normalise,
    pairwise_dots,
)
from stenofarm.diarization.speakers import find_speakers
from stenofarm.timebase import SAMPLE_RATE, Span, to_samples

# More of a voice hardly improves its templates.
_MAX_SPEECH = to_samples(60)


class _Thresholds(NamedTuple):
    """A match has to reach both.

    The cosine of two centroids is lower if either has little speech, so it keeps a few words from
    being named. The normalised cosine makes up for that noise, so it keeps out a similar voice
    however long that talks.
    """

    cosine: float
    normalised: float


_WIDEBAND, _NARROWBAND = _Thresholds(0.6, 0.75), _Thresholds(0.75, 0.9)
# By how much the best name must beat the next.
_MARGIN = 0.05

# In hertz: audio sampled at 8 kHz, and the passband of a telephone line (ITU-T G.712).
_TELEPHONE_BANDS = ((0, 3900), (300, 3400))
_UPPER_BAND = (4500, 7000)
# Speech has at least a thousandth of its power in the upper band, and a call a hundred times less.
_NARROWBAND_POWER_RATIO = 1e-4
_SPECTRUM_FRAME = 512


class MainSpeaker(NamedTuple):
    """Whoever talks most in a clip."""

    # The parts that nobody else overlaps, end to end.
    speech: Mono
    # Of all the talking.
    share: float


def find_main_speaker(networks: SpeakerNetworks, clip: Mono) -> MainSpeaker:
    segments = list(embed_chunks(networks, [(Span(0, len(clip)), clip)])) if len(clip) else []
    speakers = find_speakers(lambda: [segments], SpeakerCount())
    if not len(speakers.clusters):
        return MainSpeaker(clip[:0], 0)
    is_talking = np.zeros((len(speakers.clusters), len(clip)), np.bool_)
    for turn in speakers.turns:
        is_talking[turn.speaker, turn.start : turn.end] = True
    talked = is_talking.sum(axis=1)
    is_clean = is_talking[talked.argmax()] & (is_talking.sum(axis=0, dtype=np.int8) == 1)
    return MainSpeaker(clip[is_clean][:_MAX_SPEECH], float(talked.max() / talked.sum()))


def make_templates(networks: SpeakerNetworks, speech: Mono) -> bytes:
    """Embed one person's speech, for `identify`.

    These are stored, and other releases read them. They are rows of 32-bit floats: 1 if the
    template is narrowband and 0 if not, and then its row of `Clusters`.
    """
    is_narrowband = _is_narrowband(speech)
    rows = [[is_narrowband, *_embed(networks, speech)]]
    if not is_narrowband:
        rows += [[True, *_embed(networks, _band_pass(speech, band))] for band in _TELEPHONE_BANDS]
    return np.array(rows, "<f4").tobytes()


def identify(speakers: Clusters, voices: Iterable[tuple[str, bytes]]) -> dict[int, str]:
    """Match speakers one to one with the names of (name, templates). A doubtful one gets none.

    Names that differ only in case are one person's, and the last spelling is used.
    """
    # A speaker without clean speech has no embedding.
    if not (numbers := np.flatnonzero(speakers.weights)).size:
        return {}
    speakers = speakers[numbers]
    by_name: dict[str, list[Floats]] = {}
    spellings: dict[str, str] = {}
    for name, templates in voices:
        spellings[name.casefold()] = name
        rows = np.frombuffer(templates, "<f4").reshape(-1, 1 + speakers.rows.shape[1])
        by_name.setdefault(name.casefold(), []).extend(rows.astype(np.float64))
    if not by_name:
        return {}
    # Both are (name, speaker).
    scores, is_match = map(
        np.array, zip(*(_score(speakers, t) for t in by_name.values()), strict=True)
    )
    runner_up = np.sort(scores, axis=0)[-2] if len(by_name) > 1 else -np.inf
    is_match &= scores >= runner_up + _MARGIN
    return {
        int(numbers[np.where(matches, own_scores, -np.inf).argmax()]): spellings[name]
        for name, own_scores, matches in zip(by_name, scores, is_match, strict=True)
        if matches.any()
    }


def _score(speakers: Clusters, templates: Sequence[Floats]) -> tuple[Floats, Flags]:
    """Return each speaker's best cosine above a threshold, and whether any template matches."""
    rows = np.array(templates)
    known, least = Clusters(rows[:, 1:]), np.where(rows[:, :1] > 0, _NARROWBAND, _WIDEBAND)
    excess = pairwise_dots(l2_normalise(speakers.sums), l2_normalise(known.sums)) - least[:, 0]
    is_match = (excess >= 0) & (normalised_cosine(speakers, known) >= least[:, 1])
    return excess.max(axis=1), is_match.any(axis=1)


def _embed(networks: SpeakerNetworks, speech: Mono) -> Floats:
    """Return the row of `Clusters` for all of the speech."""
    pieces = np.array_split(speech, ceil(len(speech) / EMBEDDING_SAMPLES))
    embeddings = l2_normalise(np.array([networks.embed(piece) for piece in pieces], np.float64))
    weights = np.array([len(piece) / EMBEDDING_SAMPLES for piece in pieces])
    return np.asarray(Clusters.singletons(embeddings, weights).rows.sum(axis=0))


def _is_narrowband(speech: Mono) -> bool:
    frames = split_frames(speech, _SPECTRUM_FRAME) * np.hanning(_SPECTRUM_FRAME)
    power = (np.abs(np.fft.rfft(frames)) ** 2).sum(axis=0)
    upper, lower = (
        power[_in_band(_SPECTRUM_FRAME, band)].sum() for band in (_UPPER_BAND, _TELEPHONE_BANDS[1])
    )
    return bool(upper < _NARROWBAND_POWER_RATIO * lower)


def _band_pass(speech: Mono, band: tuple[int, int]) -> Mono:
    """Filter the speech, and round it to 16 bits, whose noise fills a call's empty bands too."""
    filtered = np.fft.irfft(np.fft.rfft(speech) * _in_band(len(speech), band), len(speech))
    return to_floats(to_pcm(filtered.astype(np.float32)))


def _in_band(length: int, band: tuple[int, int]) -> Flags:
    hertz = np.fft.rfftfreq(length, 1 / SAMPLE_RATE)
    return np.asarray((hertz >= band[0]) & (hertz <= band[1]))
