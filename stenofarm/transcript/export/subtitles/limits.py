"""The limits that a user can set on subtitle cues, and those that always hold."""

from typing import Annotated, Any, TypedDict

from pydantic import BaseModel, Field

SUBTITLE_FORMATS = ("srt", "vtt")
# A brief cue stays up this long, if nothing else is said meanwhile.
MIN_CUE_MS = 1000
# How far a cue may reach into the silence before and after its words, for the sake of reading.
MAX_LEAD_MS = 500
MAX_LINGER_MS = 2000
# No cue holds words from both sides of such a pause.
LONG_PAUSE_MS = 1500
USUAL_CHARS_PER_SECOND = 20
MIN_LINE_WIDTH = 4
MAX_LINE_WIDTH = 1000


class CueLimits(BaseModel, extra="forbid", frozen=True):
    max_line_width: Annotated[
        int,
        Field(
            ge=MIN_LINE_WIDTH, le=MAX_LINE_WIDTH, description="Columns. A wide character fills two."
        ),
    ] = 42
    max_lines: Annotated[int, Field(ge=1, le=10)] = 2
    max_cue_seconds: Annotated[float, Field(ge=0.5, le=600)] = 7.0
    max_chars_per_second: Annotated[
        float | None,
        Field(
            ge=1, le=1000, description="If left out, 20 is aimed at, but good breaks come first."
        ),
    ] = None

    def given(self) -> dict[str, Any]:
        """Return the limits that differ from the defaults, as a request names them."""
        return self.model_dump(exclude_defaults=True)

    @property
    def max_cue_ms(self) -> int:
        return to_ms(self.max_cue_seconds)

    @property
    def ms_per_character(self) -> float:
        return 1000 / (self.max_chars_per_second or USUAL_CHARS_PER_SECOND)


class CueKeywords(TypedDict, total=False):
    """`CueLimits` as keyword arguments. None is the default."""

    max_line_width: int | None
    max_lines: int | None
    max_cue_seconds: float | None
    max_chars_per_second: float | None


DEFAULT_LIMITS = CueLimits()


def to_ms(seconds: float) -> int:
    return round(seconds * 1000)
