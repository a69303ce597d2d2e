"""What search and a correction cost in a large archive, against a small one. It needs no data.

    python -m benchmarks.archive

Two farms without model workers hold generated transcripts: words drawn by Zipf's law, 150 to the
minute, in jobs of an hour. The farm itself indexes each one's newest hours. The large one's older
hours are cut into passages by the same functions and loaded in bulk, which takes 20 minutes and
6 GB. Requests go through the API, to the two farms in turn, and each figure is a median.
"""

import argparse
import itertools
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

import httpx2
import psycopg

from stenofarm.transcript.passages import encode_words, make_passages, passage_terms
from stenofarm.transcript.stitching.segments import Fields
from tests.support import archive
from tests.support.farm import RunningFarm, running_farm

TENANT = "default"
VOCABULARY = 50_000
SENTENCE_WORDS = 15
INDEXED_BY_FARM_HOURS = 100
# Each is said in five jobs, whatever the archive's size. The second is of the commonest words.
RARE_PHRASES = "purple heron paradox", "w1 w1 w2 w2 w1 w3 w3 w1"
OTHER_TENANTS_PHRASE = "confidential merger"
QUERIES = {
    "A rare phrase": RARE_PHRASES[0],
    "A rare phrase of the commonest words": RARE_PHRASES[1],
    "The commonest word": "w1",
    "The 100th commonest word": "w100",
    "The 3,000th commonest word": "w3000",
    "The 40,000th commonest word": "w40000",
    "Another tenant's phrase": OTHER_TENANTS_PHRASE,
}

_WORDS = [f"w{rank}" for rank in range(1, VOCABULARY + 1)]
_WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, VOCABULARY + 1)))


def generate(seed: int, hours: float, *planted: str) -> Iterator[Fields]:
    seconds, chance = archive.WORD_SECONDS * SENTENCE_WORDS, random.Random(seed)
    for number in range(round(hours * 3600 / seconds)):
        words = chance.choices(_WORDS, cum_weights=_WEIGHTS, k=SENTENCE_WORDS)
        text = planted[number] if number < len(planted) else " ".join(words)
        yield archive.segment(number * seconds, f"{text}.", speaker="AB"[number % 2])


def fill(farm: RunningFarm, hours: int) -> None:
    """Store so many jobs of an hour for one tenant, and some for another."""

    def job(number: int) -> Iterator[Fields]:
        return generate(number, 1, *(RARE_PHRASES if number % (hours // 5) == 0 else ()))

    in_bulk = max(hours - INDEXED_BY_FARM_HOURS, 0)
    if in_bulk:
        _load_in_bulk(farm, map(job, range(in_bulk)))
    for number in range(in_bulk, hours):
        archive.plant(farm, TENANT, list(job(number)))
    other = farm.tenant()
    for number in range(5):
        segments = list(generate(number, 1, OTHER_TENANTS_PHRASE, *RARE_PHRASES))
        archive.plant(farm, other.name, segments)
    for http in (farm.http, other.http):
        archive.wait_until_indexed(http, seconds=3600)
    assert len(other.http.get("/v1/search", params={"q": OTHER_TENANTS_PHRASE}).json()["hits"]) == 5


def _load_in_bulk(farm: RunningFarm, jobs: Iterator[Iterator[Fields]]) -> None:
    url = str(farm.variables["STENOFARM_DATABASE_URL"])
    with psycopg.connect(url, autocommit=True) as database:
        ((create_index,),) = farm.sql("SELECT pg_get_indexdef('passages_terms_idx'::regclass)")
        database.execute("DROP INDEX passages_terms_idx")
        for segments in jobs:
            job = archive.job_row(TENANT, 3600, speaker_labels=["A", "B"])
            job.indexed_key = job.transcript_key
            with farm.inside.database.transaction() as session:
                session.add(job)
            columns = "job_id, number, tenant, terms, words"
            with database.cursor().copy(f"COPY passages ({columns}) FROM STDIN BINARY") as copy:
                copy.set_types(["text", "int4", "text", "int4[]", "bytea"])
                for number, words, following in make_passages(segments):
                    terms = passage_terms(TENANT, words, following)
                    copy.write_row((job.id, number, TENANT, terms, encode_words(words)))
        database.execute("SET maintenance_work_mem = '1GB'")
        database.execute(create_index)
        database.execute("ANALYZE")


def compare(name: str, small: Callable[[], int], large: Callable[[], int], repeats: int) -> None:
    """Print a row of the two actions' median times, and what each one counted."""
    seconds: tuple[list[float], list[float]] = [], []
    counts = small(), large()
    for _ in range(repeats):
        for action, taken in zip((small, large), seconds, strict=True):
            start = time.perf_counter()
            action()
            taken.append(time.perf_counter() - start)
    short, long = map(median, seconds)
    figures = f"{short * 1000:.1f} | {long * 1000:.1f} | {long / short:.2f}"
    print(f"| {name} | {counts[0]}, {counts[1]} | {figures} |", flush=True)


def search(http: httpx2.Client, phrase: str) -> int:
    return len(http.get("/v1/search", params={"q": phrase}).raise_for_status().json()["hits"])


def editor(farm: RunningFarm, hours: float) -> Callable[[], int]:
    """Return an action that replaces another word of a new transcript each time."""
    segments = list(generate(0, hours))
    job_id, chance, bases = (
        archive.plant(farm, TENANT, segments),
        random.Random(0),
        itertools.count(),
    )
    archive.wait_until_indexed(farm.http)

    def edit() -> int:
        word, base = chance.choice(chance.choice(segments)["words"]), next(bases)
        change = {"start": word["start"], "end": word["end"], "text": f"typed{base}"}
        body = {"base": base, "edits": [change]}
        reply = farm.http.post(f"/v1/jobs/{job_id}/revisions", json=body)
        return len(reply.raise_for_status().json()["edits"])

    return edit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--hours", type=int, nargs=2, default=[100, 10_000])
    parser.add_argument("--repeats", type=int, default=50)
    parser.add_argument("--data", type=Path, help="Keep the farms here, and reuse them.")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = arguments.data or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        farms = []
        for hours in arguments.hours:
            (data := folder / str(hours)).mkdir(parents=True, exist_ok=True)
            options = "--workers=0", "--model=whisper-tiny"
            farms.append(stack.enter_context(running_farm(data, *options, requests_per_minute=0)))
            if not search(farms[-1].http, RARE_PHRASES[0]):
                fill(farms[-1], hours)
        few, many = arguments.hours
        print(f"| First page of | Hits | {few:,} hours, ms | {many:,} hours, ms | Ratio |")
        print("| --- | --- | --- | --- | --- |")
        for name, phrase in QUERIES.items():
            compare(name, *(partial(search, f.http, phrase) for f in farms), arguments.repeats)
        ((size,),) = farms[1].sql("SELECT pg_total_relation_size('passages')")
        print(f"\nThe index takes {size / many / 1000:.0f} kB an hour.\n")
        print(
            "| | Edits | Ten minutes, ms | Ten hours, ms | Ratio |\n| --- | --- | --- | --- | --- |"
        )
        compare("Editing a word", editor(farms[1], 1 / 6), editor(farms[1], 10), arguments.repeats)


if __name__ == "__main__":
    main()
