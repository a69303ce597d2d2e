"""What a user can set on subtitle cues, and the limits that always hold."""

import re
from fractions import Fraction
from typing import Annotated, Any, Literal, TypedDict

from pydantic import BaseModel, Field, ValidationInfo, field_validator
from pydantic_core import PydanticCustomError

from stenofarm.timebase import to_ms
from stenofarm.transcript.export.format_table import FORMATS
from stenofarm.transcript.export.subtitles.timecode import exact_frame_rate, parse_offset

SpeakerStyle = Literal["always", "change", "dashes", "none"]

SUBTITLE_FORMATS = tuple(name for name, format in FORMATS.items() if format.has_cues)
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
    min_gap: Annotated[
        float, Field(ge=0, le=2, description="Seconds from a cue's end to the next one's start.")
    ] = 0.0
    frame_rate: Annotated[
        float | None,
        Field(ge=1, le=240, description="Cues start and end on frames. 29.97 is 30000/1001."),
    ] = None
    offset: Annotated[
        float | str,
        Field(description="Added to every time: seconds, or a timecode such as 10:00:00:00."),
    ] = 0.0
    speaker_style: Annotated[
        SpeakerStyle, Field(description="Which cues name their speaker, or mark it with a dash.")
    ] = "always"

    @field_validator("frame_rate", mode="before")
    @classmethod
    def _read_fraction(cls, rate: object) -> object:
        """Accept a rate as FFmpeg prints it."""
        found = (
            re.fullmatch("([0-9]{1,9})/([1-9][0-9]{0,8})", rate) if isinstance(rate, str) else None
        )
        return int(found[1]) / int(found[2]) if found else rate

    @field_validator("offset")
    @classmethod
    def _check_offset(cls, offset: float | str, info: ValidationInfo) -> float | str:
        """Keep a timecode as it was given, and make anything else a number."""
        if "frame_rate" not in info.data:
            return offset
        try:
            seconds = parse_offset(offset, exact_frame_rate(info.data["frame_rate"]))
        except ValueError as error:
            raise PydanticCustomError("offset", "{reason}", {"reason": str(error)}) from None
        return offset if ":" in str(offset) else float(seconds)

    def given(self) -> dict[str, Any]:
        """Return the limits that differ from the defaults, as a request names them."""
        return self.model_dump(exclude_defaults=True)

    @property
    def max_cue_ms(self) -> int:
        return to_ms(self.max_cue_seconds)

    @property
    def min_gap_ms(self) -> int:
        return to_ms(self.min_gap)

    @property
    def frames_per_second(self) -> Fraction | None:
        return exact_frame_rate(self.frame_rate)

    @property
    def offset_seconds(self) -> Fraction:
        return parse_offset(self.offset, self.frames_per_second)

    @property
    def ms_per_character(self) -> float:
        return 1000 / (self.max_chars_per_second or USUAL_CHARS_PER_SECOND)


class CueKeywords(TypedDict, total=False):
    """`CueLimits` as keyword arguments. None is the default."""

    max_line_width: int | None
    max_lines: int | None
    max_cue_seconds: float | None
    max_chars_per_second: float | None
    min_gap: float | None
    frame_rate: float | None
    offset: float | str | None
    speaker_style: SpeakerStyle | None


DEFAULT_LIMITS = CueLimits()
