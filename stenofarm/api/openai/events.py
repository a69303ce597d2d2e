"""A job's text as server-sent events, while it is transcribed."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from itertools import chain, islice, pairwise

from stenofarm.api.jobs.read import TranscriptReader
from stenofarm.api.openai.bodies import logprobs, plain, warnings
from stenofarm.api.openai.options import Asked
from stenofarm.api.openai.speakers import diarized_segments
from stenofarm.text.unicode import join_texts, spaced_after
from stenofarm.transcript.export.document import in_blocks, write_object
from stenofarm.transcript.stitching.segments import Fields
from stenofarm.transcript.types import Segment

# The next chunk may still change the words this close to the end of what has been heard.
_UNSETTLED_SECONDS = 5
_SEGMENTS_AT_ONCE = 200


def event(fields: Fields) -> Iterator[bytes]:
    return chain([b"data: "], write_object(fields), [b"\n\n"])


class Deltas:
    """Sends each sentence once. It goes by their times, since a later stitching may differ."""

    def __init__(self, asked: Asked) -> None:
        self._asked = asked
        self._last_text = ""
        self._reached: dict[int | None, float] = {}

    def settled(self, reader: TranscriptReader) -> Iterator[tuple[bytes, "Deltas"]]:
        """Give whole events, each block with the `Deltas` that knows it to have been sent.

        This one stays as it is, so a failure leaves nothing counted that was not given.
        """
        deltas, segments = self, self._settled_segments(reader)
        while some := list(islice(segments, _SEGMENTS_AT_ONCE)):
            deltas = deepcopy(deltas)
            yield b"".join(deltas._new(some)), deltas

    def rest(self, stored: TranscriptReader) -> Iterator[bytes]:
        return in_blocks(chain(self._new(stored.segments()), self._ending(stored)))

    def _ending(self, stored: TranscriptReader) -> Iterator[bytes]:
        done = {"type": "transcript.text.done", **plain(stored, self._asked)}
        if self._asked.is_diarized:
            # Speakers are known only once all of the recording has been heard.
            for segment in diarized_segments(stored.segments()):
                yield from event(segment)
        yield from event(done | warnings(stored))
        yield b"data: [DONE]\n\n"

    def _settled_segments(self, reader: TranscriptReader) -> Iterator[Segment]:
        # The last may be only the start of a sentence.
        for fields, _ in pairwise(reader.segment_fields()):
            if fields["end"] > reader.duration - _UNSETTLED_SECONDS:
                return
            if fields["end"] > self._reached.get(fields["channel"], -1):
                yield Segment.model_validate(fields)

    def _new(self, segments: Iterable[Segment]) -> Iterator[bytes]:
        for heard in segments:
            if segment := _after(self._reached.get(heard.channel, -1), heard):
                text = (
                    spaced_after(self._last_text, segment.text) if self._reached else segment.text
                )
                self._last_text, self._reached[segment.channel] = text, segment.end
                extra = {"logprobs": logprobs([segment])} if self._asked.include else {}
                yield from event({"type": "transcript.text.delta", "delta": text, **extra})


def _after(reached: float, segment: Segment) -> Segment | None:
    """What has not been sent of it. A later hearing moves times a little, and joins sentences."""
    if segment.end <= reached:
        return None
    if segment.start >= reached:
        return segment
    if not segment.words:
        return segment if (segment.start + segment.end) / 2 > reached else None
    words = [word for word in segment.words if (word.start + word.end) / 2 > reached]
    rest = {"words": words, "text": join_texts(word.word for word in words)}
    return segment.model_copy(update=rest) if words else None
