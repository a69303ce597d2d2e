"""Checks the speaker networks on two bundled voices, before they are trusted with a recording.

`two_voices.wav` is four sentences of two seconds each, by eSpeak NG's voices `en-us+Annie` and
`en-us+david` in turn, stored as 16 kHz mono PCM.
"""

import wave
from itertools import permutations
from pathlib import Path

import numpy as np

from stenofarm.audio.pcm import Mono, to_floats
from stenofarm.diarization.embeddings import (
    SEGMENTATION_FRAMES,
    SEGMENTATION_WINDOW,
    SpeakerNetworks,
    l2_normalise,
    pairwise_dots,
)
from stenofarm.errors import FarmError, first_line
from stenofarm.timebase import to_samples

VOICES_PATH = Path(__file__).with_name("two_voices.wav")
_SENTENCE = to_samples(2)
# Who says each sentence.
_VOICES = np.array([0, 1, 0, 1])
# How much of each is embedded, since short clips reach the network in another shape.
_EMBEDDED = (_SENTENCE, _SENTENCE, _SENTENCE // 2, _SENTENCE // 2)

# Of the frames of each voice, and of the silence. segmentation-3.0 gets over 0.9.
_MIN_RIGHT_SHARE = 0.7
# The cosine within a voice, less that between the two. CAM++ has 0.58. With random weights, or with
# features in another scale or order, it has under 0.25.
_MIN_MARGIN = 0.4


def check_networks(networks: SpeakerNetworks) -> str:
    """Return what the networks did right, or raise `FarmError` (`self_check_failed`)."""
    with wave.open(str(VOICES_PATH)) as file:
        samples = to_floats(np.frombuffer(file.readframes(file.getnframes()), np.int16))
    if (share := _segmentation_share(networks, samples)) < _MIN_RIGHT_SHARE:
        fault = f"it labels only {share:.0%} of a voice, or of the silence after them, rightly"
        raise _failure("segmentation", fault)
    try:
        same, different = _similarities(networks, samples)
    except Exception as error:  # onnxruntime's errors have no narrower base.
        raise _failure("embedding", f"it cannot be run ({first_line(error)})") from error
    cosines = f"the cosine is {same:.2f} within a voice, and {different:.2f} between the two"
    # Negated, so that NaN fails too.
    if not same - different >= _MIN_MARGIN:
        raise _failure("embedding", cosines)
    return f"tell two bundled voices apart: {cosines}"


def _segmentation_share(networks: SpeakerNetworks, samples: Mono) -> float:
    """Return the share of right frames in the worst of the two voices and the silence.

    Local speakers come in any order, so the best assignment of voices to them counts.
    """
    activity = networks.segment(np.pad(samples, (0, SEGMENTATION_WINDOW - len(samples))))
    sentences = np.arange(SEGMENTATION_FRAMES) * SEGMENTATION_WINDOW // SEGMENTATION_FRAMES
    sentences //= _SENTENCE
    is_speech = sentences < len(_VOICES)
    voices, speech = _VOICES[sentences[is_speech]], activity[is_speech]
    alone = speech & (speech.sum(axis=1, keepdims=True) == 1)
    of_voices = max(
        min(alone[voices == voice, local].mean() for voice, local in enumerate(assignment))
        for assignment in permutations(range(activity.shape[1]), 2)
    )
    return float(min(of_voices, 1 - activity[~is_speech].any(axis=1).mean()))


def _similarities(networks: SpeakerNetworks, samples: Mono) -> tuple[float, float]:
    """Return the lowest cosine between sentences of one voice, and the highest between voices."""
    clips = zip(samples.reshape(-1, _SENTENCE), _EMBEDDED, strict=True)
    embeddings = np.array([networks.embed(each[:length]) for each, length in clips], np.float64)
    with np.errstate(invalid="ignore"):
        unit = l2_normalise(embeddings)
    cosines, is_same = pairwise_dots(unit, unit), _VOICES[:, None] == _VOICES
    return float(cosines[is_same].min()), float(cosines[~is_same].max())


def _failure(network: str, fault: str) -> FarmError:
    return FarmError(
        "self_check_failed",
        f"The speaker {network} network failed its check on two bundled voices: {fault}. Put a "
        f"sound {network}.onnx in the folder that STENOFARM_SPEAKER_MODELS names on the diarize "
        "workers, and try it with `stenofarm doctor`.",
    )
