"""Our segments as AssemblyAI's words, sentences, paragraphs and utterances."""

import gzip
import io
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from statistics import fmean

import msgspec

from stenofarm.text.unicode import join_texts
from stenofarm.transcript.export.document import BLOCK_BYTES, RawJson
from stenofarm.transcript.export.subtitles.limits import to_ms
from stenofarm.transcript.stitching.segments import DECIMALS, Fields
from stenofarm.transcript.types import Segment

_MAX_PARAGRAPH_SENTENCES = 5
_PARAGRAPH_PAUSE_SECONDS = 2

Continues = Callable[[Sequence[Segment], Segment], bool]


class MeanConfidence:
    """Of the segments that have passed through `noting`."""

    def __init__(self) -> None:
        self._sum, self._count = 0.0, 0

    def noting(self, segments: Iterable[Segment]) -> Iterator[Segment]:
        for segment in segments:
            confidences = _confidences(segment)
            self._sum += sum(confidences)
            self._count += len(confidences)
            yield segment

    def __call__(self) -> float:
        return round(self._sum / max(self._count, 1), DECIMALS)


class Utterances:
    """Of the segments that have passed through `words`.

    An answer has each word twice, in `words` and in `utterances`. The second copy waits here,
    compressed to a few times the size of the text, so that the transcript is read only once.
    One utterance may be the whole recording, so its words are written first, as they come.
    """

    def __init__(self) -> None:
        self._held = io.BytesIO()

    def words(self, segments: Iterable[Segment]) -> Iterator[Fields]:
        with gzip.open(self._held, "wb", compresslevel=1) as file:
            file.write(b"[")
            for index, (_, utterance) in enumerate(groupby(segments, _party)):
                file.write(b"," if index else b"")
                yield from _written_utterance(utterance, file.write)
            file.write(b"]")

    def __call__(self) -> RawJson:
        self._held.seek(0)
        file = gzip.GzipFile(fileobj=self._held, mode="rb")
        return RawJson(iter(partial(file.read, BLOCK_BYTES), b""))


def _written_utterance(
    segments: Iterable[Segment], write: Callable[[bytes], object]
) -> Iterator[Fields]:
    """Write one utterance as JSON, and give its words meanwhile."""
    confidence, texts, comma = MeanConfidence(), list[str](), b""
    write(b'{"words":[')
    for segment in confidence.noting(segments):
        if not texts:
            fields: Fields = {"start": to_ms(segment.start), **_party(segment)}
        texts.append(segment.text)
        if said := list(words([segment])):
            write(comma + msgspec.json.encode(said)[1:-1])
            comma = b","
        yield from said
    fields |= {"end": to_ms(segment.end), "confidence": confidence(), "text": join_texts(texts)}
    write(b"]," + msgspec.json.encode(fields)[1:])


def words(segments: Iterable[Segment]) -> Iterator[Fields]:
    for segment in segments:
        party = _party(segment)
        for word in segment.words:
            times = {"start": to_ms(word.start), "end": to_ms(word.end)}
            yield {"text": word.word, **times, "confidence": word.confidence, **party}


def sentences(segments: Iterable[Segment]) -> Iterator[Fields]:
    return (_passage([segment]) for segment in segments)


def paragraphs(segments: Iterable[Segment]) -> Iterator[Fields]:
    def continues(held: Sequence[Segment], following: Segment) -> bool:
        is_prompt = following.start - held[-1].end < _PARAGRAPH_PAUSE_SECONDS
        return _same_party(held, following) and is_prompt and len(held) < _MAX_PARAGRAPH_SENTENCES

    return _passages(segments, continues)


def _same_party(held: Sequence[Segment], following: Segment) -> bool:
    return _party(held[-1]) == _party(following)


def _passages(segments: Iterable[Segment], continues: Continues) -> Iterator[Fields]:
    held: list[Segment] = []
    for segment in segments:
        if held and not continues(held, segment):
            yield _passage(held)
            held = []
        held.append(segment)
    if held:
        yield _passage(held)


def _passage(segments: Sequence[Segment]) -> Fields:
    return {
        "text": join_texts(segment.text for segment in segments),
        "start": to_ms(segments[0].start),
        "end": to_ms(segments[-1].end),
        "confidence": round(fmean(c for each in segments for c in _confidences(each)), DECIMALS),
        **_party(segments[0]),
        "words": list(words(segments)),
    }


def _confidences(segment: Segment) -> list[float]:
    return [word.confidence for word in segment.words] or [math.exp(segment.avg_logprob)]


def _party(segment: Segment) -> dict[str, str | None]:
    """Their channels count from 1, and a channel is also a speaker."""
    channel = None if segment.channel is None else str(segment.channel + 1)
    return {"speaker": f"{channel or ''}{segment.speaker or ''}" or None, "channel": channel}
