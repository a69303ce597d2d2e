"""A real worker whose model takes no time, and gives as many words as brisk speech has."""

import sys
from functools import cache

from stenofarm import logs
from stenofarm.catalog.capabilities import Capabilities
from stenofarm.farm import join_farm
from stenofarm.hardware.devices import Hardware
from stenofarm.settings import load_settings
from stenofarm.timebase import to_samples
from stenofarm.transcript.chunks import ChunkResult, ChunkWord
from stenofarm.workers.process.model_worker import run_model_worker

MODEL = "scripted/instant"
# 160 words a minute.
WORD = to_samples(0.375)
SENTENCE = [
    "Every",
    "word",
    "of",
    "this",
    "recording",
    "comes",
    "back",
    "with",
    "the",
    "time",
    "when",
    "it",
    "was",
    "spoken.",
]


@cache
def _result(count):
    words = [
        ChunkWord(
            text=f" {SENTENCE[n % len(SENTENCE)]}",
            start=n * WORD,
            end=(n + 1) * WORD - WORD // 5,
            logprob=-0.123456789,
        )
        for n in range(count)
    ]
    return ChunkResult(
        words=words, language="en", language_probabilities={"en": 0.99}, no_speech_prob=0.01
    )


class Instant:
    name, hardware = MODEL, Hardware("cpu")

    family = None

    def load(self, on_download):
        return self, Capabilities("whisper", frozenset({"en"}))

    def transcribe(self, chunks, options, code_switched=False):
        return [_result(len(chunk) // WORD) for chunk in chunks]

    def check_health(self):
        pass

    def close(self):
        pass


if __name__ == "__main__":
    logs.configure(structured=True)
    run_model_worker(join_farm(load_settings()), Instant(), slots=int(sys.argv[1]))
