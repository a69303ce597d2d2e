"""Options that are each valid, and make no sense together."""

from collections.abc import Iterator

from stenofarm.api.options import JobRequest
from stenofarm.errors import PermanentError
from stenofarm.sources import is_bucket_url

_G722_RATE = 16_000


def refuse_conflicts(request: JobRequest) -> None:
    """More options cannot mend these, so they hold for the first part of a form too."""
    if conflicts := list(_conflicts(request)):
        raise PermanentError("invalid_option", " ".join(conflicts))


def refuse_omissions(request: JobRequest) -> None:
    if request.encoding not in (None, "g722") and not request.sample_rate:
        message = "sample_rate: give it along with encoding, such as 8000 for a telephone."
    elif not request.encoding and (request.sample_rate or request.channel_count):
        message = (
            "encoding: give it for audio without a header. For any other, leave out sample_rate "
            "and channel_count."
        )
    elif request.audio_headers and (not request.audio_url or is_bucket_url(request.audio_url)):
        message = "audio_headers: they are for an http(s) audio_url. Leave them out."
    elif not request.diarize and (request.speakers or request.min_speakers or request.max_speakers):
        message = "diarize: set it to true along with a number of speakers, or leave that out."
    else:
        return
    raise PermanentError("invalid_option", message)


def _conflicts(request: JobRequest) -> Iterator[str]:
    if request.top_logprobs is not None and not request.word_timestamps:
        yield "top_logprobs: tokens come with their words, so leave out word_timestamps=false."
    if request.encoding == "g722" and request.sample_rate not in (None, _G722_RATE):
        yield (
            f"sample_rate: G.722 is always {_G722_RATE} Hz, even where SDP says 8000, so leave it "
            "out."
        )
    if request.encoding == "g722" and request.channel_count not in (None, 1):
        yield "channel_count: raw G.722 has one channel, so send each party's file on its own."
    if request.diarize and request.channels == "separate":
        yield "diarize: channels=separate labels each party already, so leave out one of them."
    if request.speakers and (request.min_speakers or request.max_speakers):
        yield "speakers: it is the exact number, so leave out min_speakers and max_speakers."
    if request.max_speakers and (request.min_speakers or 1) > request.max_speakers:
        yield "min_speakers: it must not be more than max_speakers."
    if request.script is not None:
        rewriting = {
            "task=translate": request.task == "translate",
            "channels=separate": request.channels == "separate",
            "itn=true": request.itn,
            "punctuate=false": not request.punctuate,
            "top_logprobs": request.top_logprobs is not None,
        }
        for option in filter(rewriting.get, rewriting):
            yield f"script: it is timed as you wrote it, so leave out {option}."
