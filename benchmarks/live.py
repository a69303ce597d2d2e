"""Streams recordings to a real farm at their own pace, and compares that with jobs of them.

Then it streams excerpts whose client closes each utterance, more and more of them at once.
"""

import argparse
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import count, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks import contenders
from benchmarks.contenders import LocalFarm, Transcription
from benchmarks.conversations import Pcm, decoded
from benchmarks.corpus import Entry, TimedWord, read_manifest
from benchmarks.scoring import word_error_rate
from stenofarm.cli.commands.live import paced
from stenofarm.client import StenofarmError
from stenofarm.text.unicode import normalise_word
from stenofarm.timebase import SAMPLE_RATE, to_samples

FRAME_SECONDS = 0.05
# A client asks for a close so long after a word that a pause of this length follows.
CLOSE_AFTER_SECONDS, TURN_PAUSE_SECONDS = 0.2, 0.5
SHORT_UTTERANCE_SECONDS = 5
# The medians at which a worker counts as holding its streams.
MAX_WORD_DELAY, MAX_CLOSE_DELAY = 1.5, 0.8


@dataclass
class Stream:
    """What a client saw. Times are seconds since it began to speak."""

    arrivals: list[tuple[float, dict[str, Any]]] = field(default_factory=list)
    close_requests: list[float] = field(default_factory=list)

    @property
    def text(self) -> str:
        return " ".join(message.get("text", "") for _, message in self.arrivals)

    def word_delays(self) -> Iterator[tuple[float, float]]:
        """Yield the time from each word's end until it appears, and until it is final.

        It has appeared once a partial has it as its final spells it.
        """
        partials: list[tuple[float, list[str]]] = []
        for at, message in self.arrivals:
            words = [normalise_word(word["word"]) for word in message.get("words", ())]
            if message["type"] == "partial":
                partials.append((at, words))
            elif message["type"] == "final":
                first = [at] * len(words)
                for seconds, shown in reversed(partials):
                    for index, _, size in SequenceMatcher(None, words, shown).get_matching_blocks():
                        first[index : index + size] = [seconds] * size
                for word, seconds in zip(message["words"], first, strict=True):
                    yield seconds - word["end"], at - word["end"]
                partials = []

    def close_delays(self) -> Iterator[float]:
        """Yield the time from each request that closed a short utterance until its final text."""
        requests = iter(self.close_requests)
        for (_, before), (at, message) in pairwise([(0.0, {"type": ""}), *self.arrivals]):
            if message["type"] == "utterance_end":
                requested = next(requests)
                # A final that a pause closed earlier ends before this utterance starts.
                is_answer = before["type"] == "final" and before["end"] > message["start"]
                if is_answer and before["end"] - before["start"] < SHORT_UTTERANCE_SECONDS:
                    yield at - requested


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help="JSON lines, each with `audio` and `text`")
    parser.add_argument("--recordings", type=int, help="take only the first few")
    parser.add_argument("--model", help="the farm's default, if left out")
    parser.add_argument("--language", help="a code such as en; detected, if left out")
    parser.add_argument("--excerpt", type=int, default=60, help="seconds; 0 leaves that part out")
    parser.add_argument(
        "--busy", action="store_true", help="keep jobs queued during the first part"
    )
    options = parser.parse_args()
    entries = read_manifest(options.manifest)[: options.recordings]
    with contenders.farm(options.model, options.language, "cpu", live_slots=None) as farm:
        start = time.perf_counter()
        jobs = [farm.transcribe(entry["audio"]) for entry in entries]
        audio = [decoded(entry["audio"]) for entry in entries]
        if options.busy:
            rounds = sum(map(len, audio)) / SAMPLE_RATE / (time.perf_counter() - start)
            for entry in entries * (round(rounds) + 1):
                farm.client.submit(entry["audio"], language=options.language)
        compare_with_jobs(farm, entries, audio, jobs, options.language)
        if options.excerpt:
            find_capacity(farm, audio, jobs, options.language, options.excerpt)


def compare_with_jobs(
    farm: LocalFarm,
    entries: Sequence[Entry],
    audio: Sequence[Pcm],
    jobs: Sequence[Transcription],
    language: str | None,
) -> None:
    worker = psutil.Process(farm.pid)
    before = worker.memory_info().rss
    streams = [stream(farm, each, language) for each in audio]
    reference = " ".join(entry["text"] for entry in entries)
    live, batch = (
        word_error_rate(reference, " ".join(each.text or "" for each in some), jobs[0].language)
        for some in (streams, jobs)
    )
    first, final = zip(*(pair for each in streams for pair in each.word_delays()), strict=True)
    print(f"{sum(map(len, audio)) / SAMPLE_RATE:.0f} s with {farm.model}, one stream at a time")
    print(f"  WER {live:.2f}% live, and {batch:.2f}% as jobs")
    print(f"  A word appears after {spread(first)}, and is final after {spread(final)}")
    print(f"  The worker held {before / 1e6:.0f} MB, and then {worker.memory_info().rss / 1e6:.0f}")


def find_capacity(
    farm: LocalFarm,
    audio: Sequence[Pcm],
    jobs: Sequence[Transcription],
    language: str | None,
    seconds: int,
) -> None:
    """Add a stream at a time, until the worker is late or refuses one."""
    whole, starts = np.concatenate(audio), np.cumsum([0, *map(len, audio)]) / SAMPLE_RATE
    closes = [
        at + end for at, job in zip(starts, jobs, strict=False) for end in turn_ends(job.words)
    ]
    latest = max(len(whole) / SAMPLE_RATE - seconds, 0)

    def excerpt(start: float) -> Stream:
        samples = whole[to_samples(start) : to_samples(start + seconds)]
        return stream(farm, samples, language, [at - start for at in closes if at > start])

    for width in count(1):
        try:
            with ThreadPoolExecutor(width) as pool:
                streams = list(pool.map(excerpt, np.linspace(0, latest, width + 2)[1:-1]))
        except StenofarmError as error:
            if error.code != "no_capacity":
                raise
            print(f"The worker holds {width - 1} streams, and refuses another")
            return
        words = [first for each in streams for first, _ in each.word_delays()]
        answers = [delay for each in streams for delay in each.close_delays()]
        print(
            f"{width} at once: a word appears after {spread(words)}. "
            f"{len(answers)} close requests are answered after {spread(answers)}"
        )
        if (
            statistics.median(words) > MAX_WORD_DELAY
            or statistics.median(answers) > MAX_CLOSE_DELAY
        ):
            print(f"The worker holds {width - 1} streams, and is late with another")
            return


def turn_ends(words: Sequence[TimedWord]) -> Iterator[float]:
    for (_, _, end), (_, following, _) in pairwise(words):
        if following - end >= TURN_PAUSE_SECONDS:
            yield end + CLOSE_AFTER_SECONDS


def stream(
    farm: LocalFarm, audio: Pcm, language: str | None, closes: Sequence[float] = ()
) -> Stream:
    seen, size, start = Stream(), to_samples(FRAME_SECONDS), 0.0
    close_frames = {round(at / FRAME_SECONDS) for at in closes}

    def frames() -> Iterator[bytes | dict[str, str]]:
        nonlocal start
        start = time.perf_counter()
        blocks = (audio[at : at + size].tobytes() for at in range(0, len(audio), size))
        for number, block in enumerate(paced(blocks, audio.itemsize * SAMPLE_RATE), 1):
            yield block
            if number in close_frames:
                seen.close_requests.append(time.perf_counter() - start)
                yield {"type": "finalize"}

    for message in farm.client.live(frames(), sample_rate=SAMPLE_RATE, language=language):
        seen.arrivals.append((time.perf_counter() - start, message))
    return seen


def spread(seconds: Sequence[float]) -> str:
    median, high = np.percentile(seconds, [50, 90])
    return f"{median:.2f} s (9 in 10 within {high:.2f} s)"


if __name__ == "__main__":
    main()
