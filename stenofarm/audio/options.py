"""How a job wants its recording read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RawAudio:
    """What a file without a header holds. `encoding` is such as `pcm_s16le`, `mulaw` or `g722`."""

    encoding: str
    sample_rate: int
    channel_count: int


@dataclass(frozen=True)
class ReadingOptions:
    # From 0, among the audio tracks. None is every one that has speech of its own.
    track: int | None = None
    separate_channels: bool = False
    # Without it, only digital silence is skipped.
    vad: bool = True
    raw: RawAudio | None = None


AS_A_PLAYER = ReadingOptions()
