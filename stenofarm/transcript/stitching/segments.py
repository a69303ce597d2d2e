"""Turns a sentence into the fields of a `Segment`, as a model for each word would be slow."""

import math
from typing import Any

from stenofarm.timebase import SAMPLE_RATE, to_seconds
from stenofarm.transcript.chunks import TimelineWord

Fields = dict[str, Any]

DECIMALS = 4
_SCALE = 10.0**DECIMALS
_MILLISECOND = SAMPLE_RATE // 1000
_HALF = _MILLISECOND // 2


def segment_fields(
    words: list[TimelineWord], text: str, with_words: bool, speaker: str | None = None
) -> Fields:
    logprob = sum([word.logprob for word in words]) / sum([word.token_count for word in words])
    no_speech_prob = math.fsum([word.source.no_speech_prob for word in words]) / len(words)
    return {
        "start": _seconds(words[0].start),
        "end": _seconds(words[-1].end),
        "text": text.strip(),
        "language": words[0].source.language,
        "avg_logprob": round(logprob, DECIMALS),
        "no_speech_prob": round(no_speech_prob, DECIMALS),
        "channel": words[0].source.channel,
        "speaker": speaker,
        "words": [word_fields(word, speaker) for word in words] if with_words else [],
    }


def word_fields(word: TimelineWord, speaker: str | None = None) -> Fields:
    """Return a `Word`'s fields. `round` with decimals is too slow to call for every word."""
    confidence = math.exp(word.logprob / word.token_count) if word.logprob < 0 else 1.0
    fields: Fields = {
        "word": word.text.strip(),
        "start": _seconds(word.start),
        "end": _seconds(word.end),
        "confidence": round(confidence * _SCALE) / _SCALE,
    }
    if speaker:
        fields["speaker"] = speaker
    if word.estimated:
        fields["estimated"] = True
    if word.tokens is not None:
        fields["tokens"] = word.tokens
    if word.redacted:
        fields["redacted"] = word.redacted
    return fields


def _seconds(samples: int) -> float:
    """Return what `to_seconds` does, calling it only to settle a tie."""
    if samples % _MILLISECOND == _HALF:
        return to_seconds(samples)
    return (samples + _HALF) // _MILLISECOND / 1000
