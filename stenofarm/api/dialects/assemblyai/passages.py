"""Our segments as AssemblyAI's words, sentences, paragraphs and utterances, and word search."""

import gzip
import io
import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from statistics import fmean

import msgspec

from stenofarm.text.unicode import is_unspaced, join_texts, normalise_word
from stenofarm.timebase import to_ms
from stenofarm.transcript.export.document import BLOCK_BYTES, RawJson
from stenofarm.transcript.export.paragraphs import make_paragraphs
from stenofarm.transcript.stitching.segments import DECIMALS, Fields
from stenofarm.transcript.stitching.speaker_labels import speaker_label
from stenofarm.transcript.types import Segment


def relabelled(segments: Iterable[Segment]) -> Iterator[Segment]:
    """Count channels from 1, and letter speakers within each, as in 1A, 1B and 2A. Names stay.

    The other functions here take segments that have passed through this.
    """
    labels: defaultdict[int, dict[str, str]] = defaultdict(dict)
    for segment in segments:
        if segment.channel is None:
            yield segment
            continue
        channel, speaker = segment.channel + 1, segment.speaker
        if speaker and not segment.speaker_named:
            own = labels[channel]
            speaker = own.setdefault(speaker, f"{channel}{speaker_label(len(own))}")
        yield segment.model_copy(update={"channel": channel, "speaker": speaker})


class MeanConfidence:
    """The mean word confidence of the segments that have passed through `track`."""

    def __init__(self) -> None:
        self._sum, self._count = 0.0, 0

    def track(self, segments: Iterable[Segment]) -> Iterator[Segment]:
        for segment in segments:
            confidences = _confidences(segment)
            self._sum += sum(confidences)
            self._count += len(confidences)
            yield segment

    def __call__(self) -> float:
        return round(self._sum / max(self._count, 1), DECIMALS)


class Utterances:
    """The utterances of the segments that have passed through `words`.

    A response has each word twice, in `words` and in `utterances`. The second copy waits here,
    compressed to a few times the size of the text, so that the transcript is read only once.
    One utterance may be the whole recording, so its words are written first, as they come.
    """

    def __init__(self) -> None:
        self._buffer = io.BytesIO()

    def words(self, segments: Iterable[Segment]) -> Iterator[Fields]:
        with gzip.open(self._buffer, "wb", compresslevel=1) as file:
            file.write(b"[")
            for index, (_, utterance) in enumerate(groupby(segments, _speaker_fields)):
                file.write(b"," if index else b"")
                yield from _write_utterance(utterance, file.write)
            file.write(b"]")

    def __call__(self) -> RawJson:
        self._buffer.seek(0)
        file = gzip.GzipFile(fileobj=self._buffer, mode="rb")
        return RawJson(iter(partial(file.read, BLOCK_BYTES), b""))


def _write_utterance(
    segments: Iterable[Segment], write: Callable[[bytes], object]
) -> Iterator[Fields]:
    """Write one utterance as JSON, and yield its words meanwhile."""
    confidence, texts, comma = MeanConfidence(), list[str](), b""
    write(b'{"words":[')
    for segment in confidence.track(segments):
        if not texts:
            fields: Fields = {"start": to_ms(segment.start), **_speaker_fields(segment)}
        texts.append(segment.text)
        if segment_words := list(words([segment])):
            write(comma + msgspec.json.encode(segment_words)[1:-1])
            comma = b","
        yield from segment_words
    fields |= {"end": to_ms(segment.end), "confidence": confidence(), "text": join_texts(texts)}
    write(b"]," + msgspec.json.encode(fields)[1:])


def words(segments: Iterable[Segment]) -> Iterator[Fields]:
    for segment in segments:
        speaker = _speaker_fields(segment)
        for word in segment.words:
            times = {"start": to_ms(word.start), "end": to_ms(word.end)}
            yield {"text": word.word, **times, "confidence": word.confidence, **speaker}


def sentences(segments: Iterable[Segment]) -> Iterator[Fields]:
    return (_passage([segment]) for segment in segments)


def paragraphs(segments: Iterable[Segment]) -> Iterator[Fields]:
    return (_passage(paragraph.segments) for paragraph in make_paragraphs(segments))


def _passage(segments: Sequence[Segment]) -> Fields:
    return {
        "text": join_texts(segment.text for segment in segments),
        "start": to_ms(segments[0].start),
        "end": to_ms(segments[-1].end),
        "confidence": round(fmean(c for each in segments for c in _confidences(each)), DECIMALS),
        **_speaker_fields(segments[0]),
        "words": list(words(segments)),
    }


def _confidences(segment: Segment) -> list[float]:
    return [word.confidence for word in segment.words] or [math.exp(segment.avg_logprob)]


def _speaker_fields(segment: Segment) -> dict[str, str | None]:
    """Return the speaker and channel of a relabelled segment. Each channel is also a speaker."""
    channel = None if segment.channel is None else str(segment.channel)
    return {"speaker": segment.speaker or channel, "channel": channel}


def search(words: Iterable[Fields], phrases: Sequence[str]) -> list[Fields]:
    """Find phrases, ignoring case and punctuation. An index is that of a phrase's first word."""
    wanted = {_join_spellings(*map(normalise_word, phrase.split())): phrase for phrase in phrases}
    ordered = sorted(wanted)

    def is_prefix(text: str) -> bool:
        index = bisect_left(ordered, text)
        return index < len(ordered) and ordered[index].startswith(text)

    found: dict[str, list[tuple[int, int, int]]] = {spelling: [] for spelling in wanted}
    # Of each recent word: the text from it on, its index and its start.
    runs: list[tuple[str, int, int]] = []
    for index, word in enumerate(words):
        if not (spelling := normalise_word(word["text"])):
            continue
        runs = [(_join_spellings(t, spelling), i, at) for t, i, at in runs if is_prefix(t)]
        runs.append((spelling, index, word["start"]))
        for text, first, start in runs:
            if text in found:
                found[text].append((first, start, word["end"]))
    return [
        {
            "text": wanted[spelling],
            "count": len(hits),
            "timestamps": [(start, end) for _, start, end in hits],
            "indexes": [first for first, _, _ in hits],
        }
        for spelling, hits in found.items()
        if hits
    ]


def _join_spellings(*spellings: str) -> str:
    """Join words, with no space beside an unspaced script, so that "AI模型" matches "AI 模型"."""
    text = ""
    for spelling in filter(None, spellings):
        is_tight = not text or is_unspaced(text[-1]) or is_unspaced(spelling[0])
        text += spelling if is_tight else f" {spelling}"
    return text
