"""Groups segments into paragraphs, for every format and route that has them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from stenofarm.text.unicode import has_sentence_mark, join_texts
from stenofarm.transcript.export.text import speaker_name
from stenofarm.transcript.types import Segment

_PAUSE_SECONDS = 2
_USUAL_SEGMENTS = 5
# A paragraph runs on to finish a sentence, but no further than this.
_MAX_SEGMENTS = 10


@dataclass(frozen=True)
class Paragraph:
    """Consecutive segments of one speaker, on one channel and in one language."""

    segments: Sequence[Segment]

    @property
    def start(self) -> float:
        return self.segments[0].start

    @property
    def end(self) -> float:
        return max(segment.end for segment in self.segments)

    @property
    def text(self) -> str:
        return join_texts(segment.text for segment in self.segments)

    @property
    def language(self) -> str:
        return self.segments[0].language

    @property
    def speaker_name(self) -> str | None:
        return speaker_name(self.segments[0])


def make_paragraphs(segments: Iterable[Segment]) -> Iterator[Paragraph]:
    """Yield paragraphs that keep the segments' order. They need neither spaces nor word times."""
    held: list[Segment] = []
    for segment in segments:
        if held and _starts_paragraph(held, segment):
            yield Paragraph(held)
            held = []
        held.append(segment)
    if held:
        yield Paragraph(held)


def _starts_paragraph(held: Sequence[Segment], segment: Segment) -> bool:
    last = held[-1]
    if (
        (last.speaker, last.channel) != (segment.speaker, segment.channel)
        or last.language != segment.language
        or segment.start - last.end >= _PAUSE_SECONDS
    ):
        return True
    if len(held) < _USUAL_SEGMENTS:
        return False
    is_punctuated = any(has_sentence_mark(each.text) for each in held)
    return has_sentence_mark(last.text) or not is_punctuated or len(held) == _MAX_SEGMENTS
