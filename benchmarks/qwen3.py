"""Times Qwen3-ASR 0.6B and its aligner, with random weights, beside transformers."""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.qwen3_runners import CHUNK_SECONDS, TOKENS, WORDS, load
from stenofarm import _engine
from stenofarm.speech.sample import read_sample
from stenofarm.timebase import to_samples
from tests.support.qwen3 import ALIGNER_0_6B, RECOGNISER_0_6B, write_aligner, write_recogniser

OURS = "stenofarm"
PEER_TYPES = ("bfloat16", "float32")
TASKS = {
    "recognition": (write_recogniser, RECOGNISER_0_6B, f"{TOKENS} tokens"),
    "alignment": (write_aligner, ALIGNER_0_6B, f"{WORDS} words"),
}


@dataclass(frozen=True)
class Timing:
    seconds: list[float]
    peak_megabytes: float

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chunks", type=positive, default=4, help=f"of {CHUNK_SECONDS} s each")
    parser.add_argument("--batch", type=positive, default=4, help="chunks at once, for both")
    parser.add_argument("--runs", type=positive, default=1, help="the median counts")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--peers", nargs="*", choices=PEER_TYPES, default=PEER_TYPES)
    options = parser.parse_args()

    kernels = os.environ.get("STENOFARM_KERNELS") or _engine.available_kernels()[0]
    print(
        f"Random weights, {options.chunks} chunks of {CHUNK_SECONDS} s in batches of "
        f"{options.batch}, {len(os.sched_getaffinity(0))} cores, {kernels} kernels"
    )
    for task in options.tasks:
        write, size, work = TASKS[task]
        print(f"{task}, {work} a chunk", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            compare(task, write(Path(scratch), layout="hf", size=size), options)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def compare(task: str, folder: Path, options: argparse.Namespace) -> None:
    peers = {f"transformers {dtype}": dtype for dtype in options.peers}
    timings = {}
    for name, dtype in {OURS: None, **peers}.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            timing = timings[name] = process.submit(measure, task, folder, dtype, options).result()
        print(
            f"{name:>23}: {options.chunks * CHUNK_SECONDS / timing.median:.1f}x real time "
            f"({', '.join(f'{took:.1f}' for took in timing.seconds)} s), "
            f"peak {timing.peak_megabytes:.0f} MB",
            flush=True,
        )
    if peers:
        best = min(peers, key=lambda name: timings[name].median)
        ratio = timings[best].median / timings[OURS].median
        print(f"{OURS} runs at {ratio:.2f}x the speed of {best}")


def measure(task: str, folder: Path, dtype: str | None, options: argparse.Namespace) -> Timing:
    """Time from samples to tokens or classes, in a process whose peak includes the loading."""
    run, speech = load(task, folder, dtype), read_sample()
    # Each starts elsewhere, so that nothing could be remembered from one to the next.
    chunks = [
        np.resize(np.roll(speech, to_samples(n / 10)), to_samples(CHUNK_SECONDS))
        for n in range(options.chunks)
    ]
    run([speech], warming=True)
    seconds = []
    for _ in range(options.runs):
        start = time.perf_counter()
        for first in range(0, len(chunks), options.batch):
            run(chunks[first : first + options.batch])
        seconds.append(time.perf_counter() - start)
    status = Path("/proc/self/status").read_text()
    return Timing(seconds, int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6)


if __name__ == "__main__":
    main()
