"""Streams a recording to a real farm at its natural pace, and compares that with a job of it."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import psutil
from faster_whisper.audio import decode_audio

from benchmarks import contenders
from benchmarks.contenders import LocalFarm
from benchmarks.corpus import Corpus, load
from benchmarks.scoring import word_error_rate
from stenofarm.cli.commands.live import paced
from stenofarm.text.unicode import normalise_word
from stenofarm.timebase import SAMPLE_RATE

FRAME_BYTES = 4 * SAMPLE_RATE // 20
PARTS = 5


@dataclass(frozen=True)
class Arrival:
    # Since the stream began.
    seconds: float
    message: dict[str, Any]
    megabytes: float


@dataclass(frozen=True)
class Delay:
    """In seconds from the word's `end`."""

    end: float
    first: float
    final: float


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help=load.__doc__)
    parser.add_argument("--model", default="whisper-base")
    parser.add_argument("--language", help="a code such as en; detected, if left out")
    parser.add_argument("--busy", action="store_true", help="keep jobs queued all the while")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        contenders.farm(options.model, options.language, "cpu") as farm,
    ):
        corpus = load(options.source, Path(scratch))
        start = time.perf_counter()
        job = farm.transcribe(corpus.path)
        if options.busy:
            for _ in range(round(corpus.seconds / (time.perf_counter() - start)) + 1):
                farm.client.submit(corpus.path, language=options.language)
        arrivals = list(stream(farm, corpus, options.language))
    if corpus.text and job.text:
        said = " ".join(each.message.get("text", "") for each in arrivals)
        live, batch = (word_error_rate(corpus.text, t, job.language) for t in (said, job.text))
        print(f"WER {live:.2f}% live, and {batch:.2f}% as a job")
    report(arrivals, corpus.seconds)


def stream(farm: LocalFarm, corpus: Corpus, language: str | None) -> Iterator[Arrival]:
    audio = decode_audio(str(corpus.path)).astype("<f4").tobytes()
    frames = (audio[at : at + FRAME_BYTES] for at in range(0, len(audio), FRAME_BYTES))
    processes = [each for each in psutil.Process().children(True) if "stenofarm" in each.cmdline()]
    start = time.perf_counter()
    for message in farm.client.live(
        paced(frames, 4 * SAMPLE_RATE),
        sample_rate=SAMPLE_RATE,
        encoding="pcm_f32le",
        language=language,
    ):
        seconds = time.perf_counter() - start
        yield Arrival(seconds, message, sum(each.memory_info().rss for each in processes) / 1e6)


def delays(arrivals: list[Arrival]) -> Iterator[Delay]:
    """A word has appeared once a partial has it as its final spells it."""
    partials: list[tuple[float, list[str]]] = []
    for arrival in arrivals:
        message = arrival.message
        if message["type"] == "partial":
            text = message["settled"] + message["tentative"]
            partials.append((arrival.seconds, list(map(normalise_word, text.split()))))
        elif message["type"] == "final":
            words = [normalise_word(word["word"]) for word in message["words"]]
            first = [arrival.seconds] * len(words)
            for seconds, shown in reversed(partials):
                for at, _, size in SequenceMatcher(None, words, shown).get_matching_blocks():
                    first[at : at + size] = [seconds] * size
            for word, seconds in zip(message["words"], first, strict=True):
                yield Delay(word["end"], seconds - word["end"], arrival.seconds - word["end"])
            partials = []


def report(arrivals: list[Arrival], length: float) -> None:
    every = list(delays(arrivals))
    print(f"All {length:.0f} s: {summary(every)}")
    for part in range(PARTS):
        start, end = length * part / PARTS, length * (part + 1) / PARTS
        memory = max(
            (each.megabytes for each in arrivals if start <= each.seconds < end), default=0
        )
        if len(own := [each for each in every if start <= each.end < end]) > 1:
            print(
                f"From {start:.0f} s: {summary(own)}; the farm's own processes hold {memory:.0f} MB"
            )


def summary(some: list[Delay]) -> str:
    first = [each.first for each in some]
    return (
        f"a word appears after {statistics.median(first):.2f} s (median), "
        f"9 in 10 within {statistics.quantiles(first, n=10)[-1]:.2f} s, "
        f"and is final after {statistics.median(each.final for each in some):.1f} s"
    )


if __name__ == "__main__":
    main()
