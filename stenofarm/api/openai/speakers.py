"""Our segments as those of OpenAI's `diarized_json`."""

from collections.abc import Iterable, Iterator

from stenofarm.transcript.stitching.segments import Fields
from stenofarm.transcript.stitching.speakers import speaker_label
from stenofarm.transcript.types import Segment

# Their schema requires a speaker, also where the stage that finds them has failed.
UNKNOWN_SPEAKER = "unknown"


def diarized_segments(segments: Iterable[Segment]) -> Iterator[Fields]:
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
    if segment.channel is not None:
        return speaker_label(segment.channel)
    return segment.speaker or UNKNOWN_SPEAKER
