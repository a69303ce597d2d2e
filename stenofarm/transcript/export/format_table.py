"""The formats of a transcript, and how each is named and served. It loads none of their writers."""

from dataclasses import dataclass

from stenofarm.transcript.types import TranscriptFormat


@dataclass(frozen=True)
class Format:
    # No two are the same, so that every format of one recording fits in one folder. Some end in
    # another's, as ".podcast.json" does: match the longest.
    suffix: str
    media_type: str
    # `CueLimits` apply to it.
    has_cues: bool = False
    # It is UTF-8.
    is_text: bool = True


_DOCX = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"

FORMATS: dict[TranscriptFormat, Format] = {
    "json": Format(".json", "application/json"),
    "txt": Format(".txt", "text/plain; charset=utf-8"),
    "srt": Format(".srt", "application/x-subrip; charset=utf-8", has_cues=True),
    "vtt": Format(".vtt", "text/vtt; charset=utf-8", has_cues=True),
    "paragraphs": Format(".paragraphs.json", "application/json"),
    "paragraphs_txt": Format(".paragraphs.txt", "text/plain; charset=utf-8"),
    "docx": Format(".docx", _DOCX, is_text=False),
    "csv": Format(".csv", "text/csv; charset=utf-8"),
    "words_csv": Format(".words.csv", "text/csv; charset=utf-8"),
    "ttml": Format(".ttml", "application/ttml+xml; charset=utf-8", has_cues=True),
    "ass": Format(".ass", "text/x-ssa; charset=utf-8", has_cues=True),
    "rttm": Format(".rttm", "text/plain; charset=utf-8"),
    "podcast": Format(".podcast.json", "application/json"),
}
