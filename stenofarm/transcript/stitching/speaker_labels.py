"""The labels that a transcript gives its speakers: names of voices or channels, and letters."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from string import ascii_uppercase
from typing import NamedTuple

from stenofarm.transcript.stitching.speakers import Turn
from stenofarm.transcript.types import Notice


class Label(NamedTuple):
    text: str
    # A name may look like a letter, as HR does.
    is_name: bool


def speaker_label(number: int) -> str:
    """Return the label of a speaker who is numbered from 0: A to Z, then AA."""
    rounds, letter = divmod(number, len(ascii_uppercase))
    return (speaker_label(rounds - 1) if rounds else "") + ascii_uppercase[letter]


class SpeakerLabels:
    """Gives each speaker a label that no other has, whatever the case.

    A known voice has its name. On a named channel, whoever speaks the most has that name, since an
    announcement may come first, and the others have it with a number. The rest get letters.
    Numbers and letters go in order of first appearance.

    `channel_count` is that of separate channels, or None if they are mixed or not counted yet.
    """

    def __init__(
        self, turns: Sequence[Turn], channel_names: Sequence[str], channel_count: int | None
    ) -> None:
        self._voices = {turn.speaker: turn.name for turn in turns if turn.name}
        self._channels = {turn.speaker: turn.channel for turn in turns}
        talk: Counter[int] = Counter()
        for turn in turns:
            talk[turn.speaker] += turn.end - turn.start
        self._main_speakers = {self._channels[each]: each for each, _ in talk.most_common()[::-1]}
        self._given_names, self._channel_count = channel_names, channel_count
        # If all parties are on one channel, its name would be wrong for some of them.
        is_one_channel = channel_count == 1 or len(self._main_speakers) == 1 < len(talk)
        is_shared = is_one_channel and len(channel_names) > 1
        self._channel_names = {} if is_shared else dict(enumerate(channel_names))
        self._voice_names = {name.casefold() for name in self._voices.values()}
        self._reserved = self._voice_names | {n.casefold() for n in self._channel_names.values()}
        self._labels: dict[int, Label] = {}
        self._taken: set[str] = set()
        self._heard_channels: set[int | None] = set()

    def label(self, speaker: int, channel: int | None) -> Label:
        """Return a speaker's label. `channel` is that of their words, if channels are separate."""
        if speaker not in self._labels:
            channel = self._channels.get(speaker) if channel is None else channel
            self._heard_channels.add(channel)
            self._labels[speaker] = label = self._new_label(speaker, channel)
            self._taken.add(label.text.casefold())
        return self._labels[speaker]

    def warnings(self) -> Iterator[Notice]:
        """Say which channel names have not been used so far, unless there are no words."""
        if not (self._given_names and self._labels):
            return
        names, channel_count = self._given_names, self._channel_count
        unused = [n for channel, n in enumerate(names) if channel not in self._heard_channels]
        if not self._channel_names or self._heard_channels == {None}:
            message = (
                "channel_names was not applied, as the speakers do not have a channel each: the "
                "recording is mono, its channels hold the same voices, only one has enough speech, "
                "or fewer speakers were asked for. Send one with a channel for each party, or "
                "enrol their voices and use diarize=true."
            )
        elif channel_count and len(names) > channel_count:
            message = (
                f"channel_names has {len(names)} names for {channel_count} channels, so these were "
                f"not used: {', '.join(unused)}. Give one for each channel, in order."
            )
        elif unused:
            message = (
                f"These channel_names were not used: {', '.join(unused)}. Their channels are "
                "missing, silent or copies of another. Check that each party has its own channel, "
                "and that the names are in the channels' order."
            )
        else:
            return
        yield Notice(code="channel_names_unused", message=message)

    def _new_label(self, speaker: int, channel: int | None) -> Label:
        if name := self._voices.get(speaker):
            is_free = name.casefold() not in self._taken
        elif channel is not None and (name := self._channel_names.get(channel)):
            is_main = self._main_speakers.get(channel, speaker) == speaker
            is_free = is_main and name.casefold() not in self._voice_names
        else:
            return Label(self._first_free(map(speaker_label, count())), is_name=False)
        numbered = (f"{name} {number}" for number in count(2))
        return Label(name if is_free else self._first_free(numbered), is_name=True)

    def _first_free(self, labels: Iterable[str]) -> str:
        """Return the first label that is nobody's, also as the text formats write a letter."""
        used = self._reserved | self._taken
        return next(e for e in labels if used.isdisjoint({e.casefold(), f"speaker {e}".casefold()}))
