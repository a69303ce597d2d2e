"""How well a script is timed, and how well its unspoken passages are found.

    python -m benchmarks.script MANIFEST [--model whisper-base] [--cache FILE]

The manifest's own words are the script. Passages are taken out of it, which leaves them unscripted,
passages that nobody says are put in, or both at one place. Those are runs of the text, backwards.
"""

import argparse
import random
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from benchmarks import corpus
from benchmarks.corpus import TimedWord
from stenofarm.audio.pcm import to_floats
from stenofarm.audio.recording import Recording
from stenofarm.speech.loading import load_recogniser
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.timebase import Span, to_samples
from stenofarm.transcript.chunks import ChunkResult
from stenofarm.transcript.stitching.stitcher import stitch
from stenofarm.transcript.types import Transcript, Word

Chunks = list[tuple[Span, ChunkResult]]
# A word of the script, and its start and end if it is said.
Written = tuple[str, tuple[float, float] | None]

STORED_CHUNKS = TypeAdapter(Chunks)
EDITS = 10
PASSAGE_WORDS = (3, 40)
CLOSE_SECONDS = 0.1


def recognise(path: Path, model: str) -> Chunks:
    recogniser, options = load_recogniser(model), RecognitionOptions()
    with Recording(path) as recording:
        return [
            (chunk.span, recogniser.transcribe([to_floats(chunk.samples)], options)[0])
            for chunk in recording.chunks()
        ]


def edited(words: Sequence[TimedWord], edits: int, chance: random.Random) -> list[Written]:
    script: list[Written] = [(word, (start, end)) for word, start, end in words]
    for place in sorted(chance.sample(range(len(script)), edits), reverse=True):
        size = chance.randint(*PASSAGE_WORDS)
        first = chance.randrange(len(words) - size)
        unsaid: list[Written] = [(word, None) for word, *_ in words[first : first + size][::-1]]
        other_size = chance.randint(*PASSAGE_WORDS)
        taken, put = chance.choice([(size, []), (0, unsaid), (other_size, unsaid)])
        script[place : place + taken] = put
    return script


def garbled(chunks: Chunks, share: float, chance: random.Random) -> Chunks:
    """Replace a share of the recognised words with others, as a far worse model might."""
    texts = [word.text for _, result in chunks for word in result.words]

    def garble(result: ChunkResult) -> ChunkResult:
        words = [
            word.model_copy(update={"text": chance.choice(texts)})
            if chance.random() < share
            else word
            for word in result.words
        ]
        return result.model_copy(update={"words": words})

    return [(span, garble(result)) for span, result in chunks]


def in_script_order(transcript: Transcript) -> list[Word | None]:
    """Return each word of the script, or None where it is unspoken."""
    placed: list[tuple[float, Word | None]] = [
        (passage.at, None) for passage in transcript.unspoken or () for _ in passage.text.split()
    ]
    placed += [(word.start, word) for segment in transcript.segments for word in segment.words]
    return [word for _, word in sorted(placed, key=lambda each: each[0])]


def measure(truth: corpus.Corpus, chunks: Chunks, edits: int, garbling: float, seeds: int) -> str:
    errors: defaultdict[str, list[float]] = defaultdict(list)
    found = called = planted = 0
    for seed in range(seeds):
        chance = random.Random(seed)
        script = edited(truth.words, edits, chance)
        transcript = stitch(
            garbled(chunks, garbling, chance),
            length=to_samples(truth.seconds),
            damaged=[],
            model="",
            script=" ".join(text for text, _ in script),
        )
        for (_, times), word in zip(script, in_script_order(transcript), strict=True):
            found += word is None and times is None
            called += word is None
            planted += times is None
            if word and times:
                both = [abs(word.start - times[0]), abs(word.end - times[1])]
                errors["all"] += both
                errors["estimated"] += both * word.estimated
    every, estimated = np.array(errors["all"]), np.array(errors["estimated"])
    cells = [
        f"{edits}",
        f"{garbling:.0%}",
        f"{1000 * every.mean():.0f} / {1000 * np.median(every):.0f}",
        f"{(every <= CLOSE_SECONDS + 1e-9).mean():.1%}",
        f"{len(estimated) / len(every):.1%}",
        f"{1000 * estimated.mean():.0f} / {1000 * np.median(estimated):.0f}",
        f"{found / called:.1%} / {found / planted:.1%}" if planted else f"{called} words called",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help="a .jsonl manifest with word times")
    parser.add_argument("--model", default="whisper-base")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--cache", type=Path, help="keeps the recognised words between runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        truth = corpus.load(arguments.manifest, Path(scratch))
        cache = arguments.cache or Path(scratch, "chunks.json")
        if not cache.exists():
            cache.write_bytes(STORED_CHUNKS.dump_json(recognise(truth.path, arguments.model)))
        chunks = STORED_CHUNKS.validate_json(cache.read_bytes())
    print(f"{len(truth.words)} words in {truth.seconds:.0f} s, recognised by {arguments.model}\n")
    print(
        "| Passages changed | Words garbled | Error, mean / median ms | Within 100 ms | Estimated "
        "| Their error, mean / median ms | Unspoken, precision / recall |"
    )
    print("| --- " * 7 + "|")
    print(measure(truth, chunks, edits=0, garbling=0, seeds=1))
    for garbling in (0, 0.3, 0.5):
        print(measure(truth, chunks, EDITS, garbling, arguments.seeds))


if __name__ == "__main__":
    main()
