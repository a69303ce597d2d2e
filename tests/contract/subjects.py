"""The back ends that the contract binds, and the checkpoints that they are tried on."""

from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from stenofarm.speech.backend import GenerateRequest
from stenofarm.speech.sample import read_sample
from tests.support.qwen3 import TINY, write_recogniser
from tests.support.qwen3.prompts import audio_tokens, recognition_text

# A new back end joins these, and the `load` fixture.
MARKS = {"rust": (), "vllm": pytest.mark.vllm}
FAMILIES = ("whisper", "qwen3")

RATE = 16_000
# Two of whisper-tiny's published alignment heads.
HEADS = [(2, 2), (3, 0)]


@dataclass(frozen=True)
class Model:
    """A checkpoint, and the tokens with which to ask things of it."""

    folder: Path
    tokenizer: Tokenizer
    vocabulary: int
    # The longest prompt, when the clip is the sample.
    context: int
    # What the language follows, and what the transcript follows.
    asks_language: list[int]
    prompt: list[int]
    english: int
    german: int
    end: int

    def decode(self, generation):
        return self.tokenizer.decode(generation.tokens).strip()


def whisper(folder):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    start, english, german, transcribe, no_timestamps, end = (
        50258,
        50259,
        50261,
        50359,
        50363,
        50257,
    )
    prompt = [start, english, transcribe, no_timestamps]
    return Model(folder, tokenizer, 51_865, 448, [start], prompt, english, german, end)


def qwen3(scratch, **weights):
    # The original layout, which every back end loads, has no tokenizer in one file.
    twin = write_recogniser(scratch / "hf", layout="hf", **weights)
    tokenizer = Tokenizer.from_file(str(twin / "tokenizer.json"))
    asks = tokenizer.encode(recognition_text() + "language").ids
    english, german, text, end = tokenizer.encode(" English German<asr_text><|im_end|>").ids
    folder = write_recogniser(scratch / "original", **weights)
    context = TINY.context - audio_tokens(len(read_sample())) + 1
    prompt = [*asks, english, text]
    return Model(folder, tokenizer, TINY.vocabulary, context, asks, prompt, english, german, end)


def subjects(backend=None, family=None):
    return [
        pytest.param((name, each), marks=marks, id=f"{name}-{each}")
        for name, marks in MARKS.items()
        for each in FAMILIES
        if backend in (None, name) and family in (None, each)
    ]


def only(backend=None, family=None):
    return pytest.mark.parametrize("subject", subjects(backend, family), indirect=True)


def generate(backend, model, clip, **changes):
    request = GenerateRequest(clip, model.prompt, max_tokens=60, stop_tokens=[model.end])
    return backend.generate([replace(request, **changes)])[0]
