"""Makes the masked copy of a recording.

The recording is decoded twice. The first pass finds keypad tones and speech that gave no words,
and the length and channels that the file's header must state. The second masks and encodes.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from stenofarm.audio.encoding import encode
from stenofarm.audio.pcm import Channels
from stenofarm.audio.recording import Recording
from stenofarm.audio.vad import SileroVad, detect_speech, speech_spans
from stenofarm.options import MaskedFormat, MaskSound
from stenofarm.redaction.keypad import find_tones
from stenofarm.timebase import SAMPLE_RATE, Span, difference, to_samples, union

_BEEP_HERTZ = 1000
# -26 dBFS, a little under the level of speech on a call.
_BEEP_PEAK = 0.05
_BEEP_CYCLE = _BEEP_PEAK * np.sin(np.linspace(0, 2 * np.pi, SAMPLE_RATE // _BEEP_HERTZ, False))
_FADE = to_samples(0.008)


def mask_recording(
    recording: Recording,
    masks: Sequence[Span],
    words: Mapping[int | None, Iterable[Span]],
    sound: MaskSound,
    format: MaskedFormat,
    on_progress: Callable[[], None],
) -> Iterator[bytes]:
    """Yield a file of the recording's sound, with `sound` in place of what must not be heard.

    That is `masks`, keypad tones, and speech away from any of `words`, on every channel. `words`
    has the times of the transcript's words, by channel or under None if they were downmixed.
    """
    length, detectors, tones, speech = 0, [], [], []
    for block in recording.all_channels(on_progress):
        while len(detectors) < len(block):
            detectors.append(SileroVad())
        for samples, vad in zip(block, detectors, strict=True):
            tones += [
                Span(length + s.start - 1600, length + s.end + 1600) for s in find_tones(samples)
            ]
            speech += [
                Span(length + s.start, length + s.end)
                for s in speech_spans(detect_speech(samples, vad))
            ]
        length += block.shape[1]
    near = [Span(w.start - 3200, w.end + 3200) for own in words.values() for w in own]
    missed = [
        Span(s.start - 3200, s.end + 3200)
        for s in difference(speech, near, Span(0, length))
        if s.length > 2400
    ]
    spans = union([*masks, *tones, *missed], bridge=1600)
    blocks = apply_masks(recording.all_channels(on_progress), spans, sound)
    yield from encode(blocks, format, len(detectors), length)


def apply_masks(
    blocks: Iterable[Channels], masks: Sequence[Span], sound: MaskSound
) -> Iterator[Channels]:
    """Replace the sorted, disjoint `masks` in blocks that start at time zero, in place.

    The recording fades outside a mask and the beep inside it, so that neither clicks.
    """
    start = 0
    for block in blocks:
        end = start + block.shape[1]
        first = bisect_right(masks, start - _FADE, key=lambda mask: mask.end)
        last = bisect_right(masks, end + _FADE, key=lambda mask: mask.start)
        if first < last:
            gains, beep = np.ones(end - start, np.float32), np.zeros(end - start, np.float32)
            for mask in masks[first:last]:
                times = np.arange(max(mask.start - _FADE, start), min(mask.end + _FADE, end))
                depth = np.minimum(times - mask.start, mask.end - 1 - times) / _FADE
                gains[times - start] *= np.clip(-depth, 0, 1)
                if sound == "beep":
                    beep[times - start] += (
                        np.clip(depth, 0, 1) * _BEEP_CYCLE[times % len(_BEEP_CYCLE)]
                    )
            block *= gains
            block += beep
        yield block
        start = end
