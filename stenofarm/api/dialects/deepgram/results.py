"""A job's transcript as Deepgram's result, for the open request or for the callback.

Workers import this, so it must not import FastAPI.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count, starmap
from operator import itemgetter
from uuid import NAMESPACE_URL, uuid5

from stenofarm.api.dialects.deepgram.fields import (
    TRANSACTION_KEY,
    mean_confidence,
    model_info,
    model_uuid,
    word_fields,
)
from stenofarm.models.tables import Job
from stenofarm.models.views import job_warnings
from stenofarm.text.unicode import join_texts
from stenofarm.timebase import to_seconds
from stenofarm.transcript.export.document import RawJson, in_blocks, write_object
from stenofarm.transcript.export.paragraphs import Paragraph, make_paragraphs
from stenofarm.transcript.stitching.segments import DECIMALS, Fields
from stenofarm.transcript.types import Media, Segment, Word

# Each call reads the transcript again, so that its words are never held all at once.
SegmentReader = Callable[[], Iterable[Fields]]


@dataclass(frozen=True)
class Views:
    """What a result has besides words. It is stored in the job, so a new field needs a default."""

    paragraphs: bool = False
    # The pause that ends an utterance, in seconds. None if there are to be no utterances.
    utterance_pause: float | None = None
    detected_language: bool = False
    word_languages: bool = False


def write_result(job: Job, read: SegmentReader) -> Iterator[bytes]:
    views = Views(**(job.dialect_data or {}).get("views", {}))
    channel_count = Media.model_validate(job.media or {}).channels or 1
    channels = [_Channel(job, views, read, index) for index in range(channel_count)]
    results: Fields = {"channels": (_streamed(channel.fields()) for channel in channels)}
    if (pause := views.utterance_pause) is not None:
        of_each = (channel.utterances(pause) for channel in channels)
        results["utterances"] = heapq.merge(*of_each, key=itemgetter("start"))
    whole = {"metadata": _metadata(job, channel_count), "results": _streamed(results)}
    return in_blocks(write_object(whole))


def _streamed(fields: Fields) -> RawJson:
    return RawJson(write_object(fields))


def _metadata(job: Job, channel_count: int) -> Fields:
    models = {model_uuid(name): model_info(name) for name in job.models or [job.model]}
    warnings = [{"type": each.code, "message": each.message} for each in job_warnings(job)]
    return {
        "transaction_key": TRANSACTION_KEY,
        "request_id": job.id,
        "sha256": job.audio_sha256 or "",
        "created": job.created_at,
        "duration": to_seconds(job.length or 0),
        "channels": channel_count,
        "models": list(models),
        "model_info": models,
        # `tags` and `extra`.
        **(job.user_metadata or {}),
        **({"warnings": warnings} if warnings else {}),
    }


def _runs(segments: Iterable[Segment], pause: float) -> Iterator[list[tuple[Word, Segment]]]:
    """Yield the runs of one speaker's words that no pause of so many seconds divides."""
    run: list[tuple[Word, Segment]] = []
    for segment in segments:
        for word in segment.words:
            if run:
                last, its_segment = run[-1]
                is_pause = round(word.start - last.end, DECIMALS) >= pause
                if is_pause or segment.speaker != its_segment.speaker:
                    yield run
                    run = []
            run.append((word, segment))
    if run:
        yield run


class _Channel:
    """One channel of a result. Its speakers are numbered from 0, in order of first appearance."""

    def __init__(self, job: Job, views: Views, read: SegmentReader, index: int) -> None:
        self._job, self._views, self._read, self._index = job, views, read, index
        self._is_punctuated = job.options.punctuate
        self._speakers: defaultdict[str, int] = defaultdict(count().__next__)
        # These are gathered while the words are written.
        self._paragraphs: list[Fields] = []
        self._texts: list[str] = []
        self._confidences: list[float] = []
        self._word_counts: defaultdict[str, int] = defaultdict(int)

    def fields(self) -> Fields:
        alternative: Fields = {
            "words": self._words(),
            "transcript": lambda: join_texts(self._texts),
            "confidence": lambda: mean_confidence(self._confidences),
        }
        if self._views.word_languages:
            alternative["languages"] = self._languages
        if self._views.paragraphs:
            alternative["paragraphs"] = self._paragraph_view
        fields: Fields = {"alternatives": iter([_streamed(alternative)])}
        if self._views.detected_language and (language := self._job.language):
            counts = Counter[str]()
            for segment in self._segments():
                counts[segment.language] += len(segment.words)
            fields["detected_language"] = max(counts, key=counts.__getitem__, default=language)
            # The job has one confidence, which is for its own language.
            if counts and fields["detected_language"] == language:
                fields["language_confidence"] = self._job.language_probability
        return fields

    def utterances(self, pause: float) -> Iterator[Fields]:
        for number, run in enumerate(_runs(self._segments(), pause)):
            words = [word for word, _ in run]
            yield {
                "id": str(uuid5(NAMESPACE_URL, f"stenofarm:{self._job.id}:{self._index}:{number}")),
                "start": words[0].start,
                "end": words[-1].end,
                "confidence": mean_confidence([word.confidence for word in words]),
                "channel": self._index,
                **self._speaker(run[0][1]),
                "transcript": join_texts(word.word for word in words),
                "words": list(starmap(self._word, run)),
            }

    def _segments(self) -> Iterator[Segment]:
        own = (fields for fields in self._read() if (fields.get("channel") or 0) == self._index)
        return map(Segment.model_validate, own)

    def _words(self) -> Iterator[Fields]:
        for paragraph in make_paragraphs(self._segments()):
            self._texts.append(paragraph.text)
            self._paragraphs.append(self._paragraph(paragraph))
            for segment in paragraph.segments:
                self._word_counts[segment.language] += len(segment.words)
                self._confidences += [word.confidence for word in segment.words]
                yield from (self._word(word, segment) for word in segment.words)

    def _word(self, word: Word, segment: Segment) -> Fields:
        fields = word_fields(word, segment.language, self._is_punctuated) | self._speaker(segment)
        return fields | {"language": segment.language} if self._views.word_languages else fields

    def _speaker(self, segment: Segment) -> Fields:
        return {"speaker": self._speakers[segment.speaker]} if segment.speaker else {}

    def _paragraph(self, paragraph: Paragraph) -> Fields:
        segments = paragraph.segments
        return {
            "sentences": [{"text": s.text, "start": s.start, "end": s.end} for s in segments],
            **self._speaker(segments[0]),
            "num_words": sum(len(segment.words) for segment in segments),
            "start": paragraph.start,
            "end": paragraph.end,
        }

    def _paragraph_view(self) -> Fields:
        lines, before = [], None
        for paragraph, text in zip(self._paragraphs, self._texts, strict=True):
            speaker = paragraph.get("speaker")
            lines.append(text if speaker in (None, before) else f"Speaker {speaker}: {text}")
            before = speaker
        return {"transcript": "\n\n".join(lines), "paragraphs": self._paragraphs}

    def _languages(self) -> list[str]:
        return sorted(self._word_counts, key=self._word_counts.__getitem__, reverse=True)
