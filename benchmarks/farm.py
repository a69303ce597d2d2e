"""Times a job from submit to result on a real farm, beside a peer on the same hardware.

The peer is faster-whisper on a CPU, and bare vLLM on a GPU.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import get_args

from benchmarks import contenders
from benchmarks.bare_vllm import bare_vllm
from benchmarks.contenders import Contender, Heard
from benchmarks.corpus import Corpus, load
from stenofarm import _engine
from stenofarm.catalog import Accelerator
from stenofarm.speech.sample import SAMPLE_PATH


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help=load.__doc__)
    parser.add_argument("--model", default="whisper-small")
    parser.add_argument("--language", help="detected by both, if left out")
    parser.add_argument("--runs", type=int, default=3, help="the median counts")
    parser.add_argument("--accelerator", choices=get_args(Accelerator), default="cpu")
    options = parser.parse_args()
    model, language, accelerator = options.model, options.language, options.accelerator
    if accelerator != "cpu" and not language:
        parser.error("bare vLLM detects no language, so give --language as a code such as en")
    if not options.source.is_file():
        parser.error(f"{options.source} is not a file")

    with tempfile.TemporaryDirectory() as scratch:
        corpus = load(options.source, Path(scratch))
        rival = (
            contenders.faster_whisper(model, language, Path(scratch))
            if accelerator == "cpu"
            else bare_vllm(model, language, accelerator, corpus.path)
        )
        with contenders.farm(model, language, accelerator) as farm, rival as peer:
            kernels = os.environ.get("STENOFARM_KERNELS") or _engine.available_kernels()[0]
            engine = f"{kernels} kernels" if accelerator == "cpu" else f"vLLM on {accelerator}"
            print(
                f"{model}, {corpus.seconds:.0f} s, {len(os.sched_getaffinity(0))} cores, {engine}"
            )
            compare(corpus, farm, peer, options.runs)


def compare(corpus: Corpus, ours: Contender, peer: Contender, runs: int) -> None:
    seconds: dict[Contender, list[float]] = defaultdict(list)
    # Warm both, then take turns, so that a busy spell of the machine falls on both.
    heard = {contender: contender.transcribe(SAMPLE_PATH) for contender in (ours, peer)}
    for contender in (ours, peer) * runs:
        start = time.perf_counter()
        heard[contender] = contender.transcribe(corpus.path)
        seconds[contender].append(time.perf_counter() - start)
    median = {contender: statistics.median(times) for contender, times in seconds.items()}
    for contender, times in seconds.items():
        peak = f", peak {contender.peak_megabytes():.0f} MB" if contender.pid else ""
        print(
            f"{contender.name:>15}: {corpus.seconds / median[contender]:.1f}x real time "
            f"({', '.join(f'{took:.1f}' for took in times)} s)"
            f"{peak}{accuracy(corpus, heard[contender])}"
        )
    print(f"{ours.name} runs at {median[peer] / median[ours]:.2f}x the speed of {peer.name}")


def accuracy(corpus: Corpus, heard: Heard) -> str:
    # Not at the top, or the peer's process would import transformers too.
    from benchmarks.scoring import boundary_error, word_error_rate

    report = ""
    if corpus.text:
        report += f", WER {word_error_rate(corpus.text, heard.text, heard.language):.2f}%"
    if corpus.words and heard.words:
        mean, close = boundary_error(corpus.words, heard.words)
        report += f", word boundaries {mean:.0f} ms off, {close:.1f}% within 100 ms"
    return report


if __name__ == "__main__":
    main()
