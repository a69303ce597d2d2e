"""Frame rates and SMPTE timecodes, as exact fractions."""

import math
import re
from fractions import Fraction

_MAX_OFFSET_HOURS = 24
# The rates of NTSC are these times 1000/1001, and are written rounded: 23.976, 23.98 or 29.97.
_NTSC_RATES = tuple(Fraction(whole * 1000, 1001) for whole in (24, 30, 48, 60, 120))
_NTSC_TOLERANCE = 0.005
_TIMECODE = re.compile(r"(-?)(\d\d?):([0-5]\d):([0-5]\d)(?:([:;])(\d{2,3})|(\.\d{1,6}))?", re.ASCII)


def exact_frame_rate(rate: float | None) -> Fraction | None:
    """Return the frames a second that a rate stands for, such as 30000/1001 for 29.97."""
    if rate is None:
        return None
    ntsc = (exact for exact in _NTSC_RATES if abs(exact - rate) < _NTSC_TOLERANCE)
    return next(ntsc, Fraction(round(rate * 1000), 1000))


def parse_offset(offset: float | str, rate: Fraction | None) -> Fraction:
    """Return the seconds in a number, a time such as 01:30:00.5, or a timecode.

    Raise a `ValueError` that is fit to show to the user.
    """
    seconds: Fraction | float
    if isinstance(offset, str) and (found := _TIMECODE.fullmatch(offset)):
        seconds = _timecode_seconds(found, rate)
    else:
        try:
            seconds = float(offset)
        except ValueError:
            seconds = math.nan
    if not abs(float(seconds)) <= _MAX_OFFSET_HOURS * 3600:
        raise ValueError(
            f"Give seconds, or a timecode such as 10:00:00:00, of up to {_MAX_OFFSET_HOURS} hours"
        )
    return seconds if isinstance(seconds, Fraction) else Fraction(round(seconds * 10**6), 10**6)


def _timecode_seconds(found: re.Match[str], rate: Fraction | None) -> Fraction:
    sign, hours, minutes, seconds, separator, frames, decimals = found.groups()
    whole = int(hours) * 3600 + int(minutes) * 60 + int(seconds)
    if not separator:
        time = whole + Fraction(decimals or 0)
    elif rate is None:
        raise ValueError("A timecode counts frames, so give the frame rate too")
    else:
        time = _frame_number(whole, int(frames), rate, drops_frames=separator == ";") / rate
    return -time if sign else time


def _frame_number(seconds: int, frames: int, rate: Fraction, drops_frames: bool) -> int:
    """Count the frames before a timecode (SMPTE ST 12-1).

    Drop-frame timecode skips the first labels of each minute but every tenth.
    """
    nominal = math.ceil(rate)
    if frames >= nominal:
        raise ValueError(f"At this frame rate, a timecode's frames run from 00 to {nominal - 1}")
    if not drops_frames:
        return seconds * nominal + frames
    if rate not in _NTSC_RATES or nominal % 30:
        raise ValueError("A drop-frame timecode, with a semicolon, is for 29.97 and 59.94")
    skipped, minutes = nominal // 15, seconds // 60
    if minutes % 10 and not seconds % 60 and frames < skipped:
        raise ValueError(f"In drop-frame timecode, this minute starts at frame {skipped:02}")
    return seconds * nominal + frames - skipped * (minutes - minutes // 10)
