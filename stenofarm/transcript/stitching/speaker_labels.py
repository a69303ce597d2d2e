"""The labels that a transcript gives its speakers."""

from collections.abc import Sequence
from string import ascii_uppercase

from stenofarm.transcript.stitching.speakers import Turn


def speaker_label(number: int) -> str:
    """Return the label of a speaker who is numbered from 0: A to Z, then AA."""
    rounds, letter = divmod(number, len(ascii_uppercase))
    return (speaker_label(rounds - 1) if rounds else "") + ascii_uppercase[letter]


class SpeakerLabels:
    """Gives a known voice its name, and other speakers letters in order of first appearance."""

    def __init__(self, turns: Sequence[Turn]) -> None:
        self._names = {turn.speaker: turn.name for turn in turns if turn.name}
        self._letters: dict[int, str] = {}

    def label(self, speaker: int) -> str:
        name = self._names.get(speaker)
        return name or self._letters.setdefault(speaker, speaker_label(len(self._letters)))
