"""Writes the formats that have a row for each segment or word: CSV and RTTM."""

from collections.abc import Iterable, Iterator

from stenofarm.text.spreadsheets import csv_text
from stenofarm.text.unicode import one_line
from stenofarm.transcript.export.text import file_stem, plain_line, speaker_name
from stenofarm.transcript.types import Segment

# Without it, Excel reads a file in the machine's legacy encoding.
_BYTE_ORDER_MARK = "\ufeff"
_COLUMNS = ("start", "end", "speaker", "channel", "text")


def write_segment_csv(segments: Iterable[Segment]) -> Iterator[str]:
    yield _BYTE_ORDER_MARK + csv_text([(*_COLUMNS, "language")])
    for each in segments:
        row = each.start, each.end, _speaker(each), each.channel, one_line(each.text), each.language
        yield csv_text([row])


def write_word_csv(segments: Iterable[Segment]) -> Iterator[str]:
    """Yield a row for each word, or for the whole of a segment that has no word times."""
    yield _BYTE_ORDER_MARK + csv_text([(*_COLUMNS, "confidence")])
    for each in segments:
        who = _speaker(each), each.channel
        rows = [(w.start, w.end, *who, one_line(w.word), w.confidence) for w in each.words]
        yield csv_text(rows or [(each.start, each.end, *who, one_line(each.text), None)])


def write_rttm(segments: Iterable[Segment], name: str | None) -> Iterator[str]:
    """Yield NIST's Rich Transcription Time Marked lines, whose fields can hold no spaces."""
    file_id = file_stem(name).replace(" ", "_")
    for each in segments:
        # Scoring tools refuse a turn that has no duration.
        if (duration := round(each.end - each.start, 3)) > 0:
            speaker = (_speaker(each) or speaker_name(each) or "unknown").replace(" ", "_")
            channel, times = (each.channel or 0) + 1, f"{each.start:.3f} {duration:.3f}"
            yield f"SPEAKER {file_id} {channel} {times} <NA> <NA> {speaker} <NA> <NA>\n"


def _speaker(segment: Segment) -> str:
    return plain_line(segment.speaker or "")
