"""Chooses the cross-attention heads that follow the audio word by word."""

from collections.abc import Sequence
from dataclasses import dataclass

from stenofarm.timebase import to_samples


@dataclass(frozen=True)
class TimingHeads:
    """`heads` are (layer, head). They look ahead of the sound by `offset` samples."""

    heads: Sequence[tuple[int, int]]
    offset: int


# Picked against forced alignments of read English. Two do better than the published lists.
_MEASURED = {
    "whisper-tiny": TimingHeads([(3, 1), (2, 2)], to_samples(-0.01)),
    "whisper-base": TimingHeads([(3, 1), (4, 1)], to_samples(0.01)),
    "whisper-small": TimingHeads([(8, 4), (8, 2)], 0),
    "whisper-large-v3-turbo": TimingHeads([(2, 1), (3, 17)], to_samples(0.02)),
}
_USUAL_OFFSET = to_samples(0.05)
# Each head costs up to 2.7 MB a chunk.
_MAX_GUESSED_HEADS = 40


def choose_heads(
    published_as: str | None, listed: Sequence[tuple[int, int]], layers: int, heads_per_layer: int
) -> TimingHeads:
    """Take the heads measured for these weights, or else those `listed` in their config."""
    if published_as in _MEASURED:
        return _MEASURED[published_as]
    # A distilled checkpoint may still list the heads of its deeper teacher.
    if listed and all(0 <= a < layers and 0 <= b < heads_per_layer for a, b in listed):
        return TimingHeads(listed, _USUAL_OFFSET)
    # The published heads cluster around the middle of the decoder's upper half.
    upper = sorted(range(layers // 2, layers), key=lambda layer: abs(layer + 0.5 - 0.75 * layers))
    guessed = [(layer, head) for layer in upper for head in range(heads_per_layer)]
    return TimingHeads(guessed[:_MAX_GUESSED_HEADS], _USUAL_OFFSET)
