"""A transcript in each of OpenAI's response formats, and as server-sent events."""

import zlib
from collections.abc import Iterable, Iterator
from copy import deepcopy
from itertools import chain, islice, pairwise

from stenofarm.api.dialects.openai.options import ResponseOptions
from stenofarm.api.jobs.read import TranscriptReader
from stenofarm.catalog.languages import LANGUAGES
from stenofarm.models.views import job_warnings
from stenofarm.text.unicode import join_texts, spaced_after
from stenofarm.transcript.export.document import in_blocks, write_object
from stenofarm.transcript.stitching.segments import DECIMALS, Fields
from stenofarm.transcript.stitching.speaker_labels import speaker_label
from stenofarm.transcript.types import Segment, Token, TranscriptFormat

_MEL_FRAMES_PER_SECOND = 100
# Their schema requires a speaker, also where the stage that finds them has failed.
UNKNOWN_SPEAKER = "unknown"
# The next chunk may still change the words this close to the end of what has been transcribed.
_UNSETTLED_SECONDS = 5
_SEGMENTS_AT_ONCE = 200


def transcript_format(options: ResponseOptions) -> TranscriptFormat:
    match options.response_format:
        case "srt" | "vtt":
            return options.response_format
        case "text":
            return "txt"
    return "json"


def write_body(reader: TranscriptReader, options: ResponseOptions) -> Iterator[bytes]:
    format = transcript_format(options)
    if format == "txt":
        return iter([f"{reader.parse().text()}\n".encode()])
    if format != "json":
        return reader.write(format)
    if options.is_diarized:
        fields = _diarized(reader)
    elif options.response_format == "verbose_json":
        fields = _verbose(reader, options)
    else:
        fields = _plain(reader, options)
    usage = {"type": "duration", "seconds": reader.duration}
    return in_blocks(write_object({**fields, **_warnings(reader), "usage": usage}))


def _warnings(reader: TranscriptReader) -> Fields:
    """Return the job's warnings as an extra field, which their SDK keeps."""
    notices = job_warnings(reader.job)
    return {"warnings": notices} if notices else {}


def _plain(reader: TranscriptReader, options: ResponseOptions) -> Fields:
    parsed = reader.parse()
    spoken = dict.fromkeys(segment.language for segment in parsed.segments)
    fields = {"text": parsed.text(), "languages": [{"code": code} for code in spoken]}
    return fields | {"logprobs": _logprobs(reader.segments())} if options.include else fields


def _logprobs(segments: Iterable[Segment]) -> Iterator[Fields]:
    for token in (token for segment in segments for token in _tokens(segment)):
        yield {"token": token.token, "bytes": list(token.token.encode()), "logprob": token.logprob}


def _diarized(reader: TranscriptReader) -> Fields:
    parsed = reader.parse()
    return {
        "task": "transcribe",
        "duration": reader.duration,
        "segments": _diarized_segments(parsed.segments),
        "text": parsed.text,
    }


def _verbose(reader: TranscriptReader, options: ResponseOptions) -> Fields:
    task = reader.job.options.task
    written_in = "en" if task == "translate" else reader.job.language
    fields = {
        "task": task,
        "language": LANGUAGES.get(written_in or "", "unknown").replace("-", " "),
        "duration": reader.duration,
    }
    parsed = reader.parse()
    if "segment" in options.timestamp_granularities:
        fields["segments"] = _segments(parsed.segments)
    if "word" in options.timestamp_granularities:
        # With both, a second reading saves holding all the words.
        fields["words"] = lambda: _words(
            reader.segments() if "segments" in fields else parsed.segments
        )
    return fields | {"text": parsed.text}


def _words(segments: Iterable[Segment]) -> Iterator[Fields]:
    for word in (word for segment in segments for word in segment.words):
        yield {"word": word.word, "start": word.start, "end": word.end}


def _segments(segments: Iterable[Segment]) -> Iterator[Fields]:
    before = ""
    for number, segment in enumerate(segments):
        encoded = segment.text.encode()
        yield {
            "id": number,
            "seek": round(segment.start * _MEL_FRAMES_PER_SECOND),
            "start": segment.start,
            "end": segment.end,
            # Their users join these as they are.
            "text": spaced_after(before or segment.text, segment.text),
            "tokens": [token.id for token in _tokens(segment)],
            "temperature": 0.0,
            "avg_logprob": segment.avg_logprob,
            "compression_ratio": round(len(encoded) / len(zlib.compress(encoded)), DECIMALS),
            "no_speech_prob": segment.no_speech_prob,
        }
        before = segment.text


def _tokens(segment: Segment) -> Iterator[Token]:
    return (token for word in segment.words for token in word.tokens or ())


def _diarized_segments(segments: Iterable[Segment]) -> Iterator[Fields]:
    for number, segment in enumerate(segments):
        yield {
            "type": "transcript.text.segment",
            "id": f"seg_{number}",
            "start": segment.start,
            "end": segment.end,
            "speaker": _speaker(segment),
            "text": segment.text,
        }


def _speaker(segment: Segment) -> str:
    if segment.speaker:
        return segment.speaker
    return UNKNOWN_SPEAKER if segment.channel is None else speaker_label(segment.channel)


def sse_event(fields: Fields) -> Iterator[bytes]:
    return chain([b"data: "], write_object(fields), [b"\n\n"])


class DeltaStream:
    """Sends each sentence once. It goes by their times, since a later stitching may differ."""

    def __init__(self, options: ResponseOptions) -> None:
        self._options = options
        self._last_text = ""
        self._sent_until: dict[int | None, float] = {}

    def settled(self, reader: TranscriptReader) -> Iterator[tuple[bytes, "DeltaStream"]]:
        """Yield blocks of whole events, each with the `DeltaStream` that counts it as sent.

        This one is not changed, so after a failure nothing is counted that was not sent.
        """
        deltas, segments = self, self._settled_segments(reader)
        while batch := list(islice(segments, _SEGMENTS_AT_ONCE)):
            deltas = deepcopy(deltas)
            yield b"".join(deltas._delta_events(batch)), deltas

    def rest(self, reader: TranscriptReader) -> Iterator[bytes]:
        """Stream the remaining deltas of a completed transcript, and the final events."""
        return in_blocks(chain(self._delta_events(reader.segments()), self._final_events(reader)))

    def _final_events(self, reader: TranscriptReader) -> Iterator[bytes]:
        done = {"type": "transcript.text.done", **_plain(reader, self._options)}
        if self._options.is_diarized:
            # Speakers are known only once all of the recording has been diarized.
            for segment in _diarized_segments(reader.segments()):
                yield from sse_event(segment)
        yield from sse_event(done | _warnings(reader))
        yield b"data: [DONE]\n\n"

    def _settled_segments(self, reader: TranscriptReader) -> Iterator[Segment]:
        # The last may be only the start of a sentence.
        for fields, _ in pairwise(reader.segment_fields()):
            if fields["end"] > reader.duration - _UNSETTLED_SECONDS:
                return
            if fields["end"] > self._sent_until.get(fields["channel"], -1):
                yield Segment.model_validate(fields)

    def _delta_events(self, segments: Iterable[Segment]) -> Iterator[bytes]:
        for candidate in segments:
            if segment := _unsent_part(self._sent_until.get(candidate.channel, -1), candidate):
                text = (
                    spaced_after(self._last_text, segment.text)
                    if self._sent_until
                    else segment.text
                )
                self._last_text, self._sent_until[segment.channel] = text, segment.end
                extra = {"logprobs": _logprobs([segment])} if self._options.include else {}
                yield from sse_event({"type": "transcript.text.delta", "delta": text, **extra})


def _unsent_part(sent_until: float, segment: Segment) -> Segment | None:
    """Return the part not yet sent. A second decoding may shift times and join sentences."""
    if segment.end <= sent_until:
        return None
    if segment.start >= sent_until:
        return segment
    if not segment.words:
        return segment if (segment.start + segment.end) / 2 > sent_until else None
    words = [word for word in segment.words if (word.start + word.end) / 2 > sent_until]
    rest = {"words": words, "text": join_texts(word.word for word in words)}
    return segment.model_copy(update=rest) if words else None
