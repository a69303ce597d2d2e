"""Time is whole samples at 16 kHz until a transcript is written, so that it cannot drift."""

from dataclasses import dataclass

SAMPLE_RATE = 16_000
DAY_SECONDS = 86400


def to_samples(seconds: float) -> int:
    return round(seconds * SAMPLE_RATE)


def to_seconds(samples: int) -> float:
    """Seconds to the millisecond, as a transcript gives them."""
    return round(samples / SAMPLE_RATE, 3)


@dataclass(frozen=True, order=True)
class Span:
    """The samples from `start` up to, and not including, `end`."""

    start: int
    end: int

    @property
    def length(self) -> int:
        return self.end - self.start
