"""Compares error rates with faster-whisper's, on a real farm.

A manifest's clips that have text are joined into one recording for each `language`. Neither
program is told that language.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, zip_longest
from pathlib import Path

from benchmarks import contenders
from benchmarks.corpus import Entry, join, read_manifest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifests", type=Path, nargs="+")
    parser.add_argument("--model", default="whisper-small")
    parser.add_argument(
        "--take-turns", action="store_true", help="have each `speaker` say one clip in turn"
    )
    options = parser.parse_args()
    for manifest in options.manifests:
        if not manifest.is_file():
            parser.error(f"{manifest} is not a file")
    # Not at the top, as importing transformers would delay a refusal by seconds.
    from benchmarks.scoring import UNSPACED, Errors, count_errors

    def report(name: str, language: str, ours: Errors, theirs: Errors) -> None:
        measure = "CER" if language in UNSPACED else "WER"
        print(
            f"{name:<24} {language:<3} {ours.of:>6} {measure} {ours.rate:>9.2f}"
            f" {theirs.rate:>14.2f} {ours.longest_missing:>8} {theirs.longest_missing:>3}",
            flush=True,
        )

    pooled: defaultdict[str, list[Errors]] = defaultdict(lambda: [Errors(), Errors()])
    with (
        tempfile.TemporaryDirectory() as scratch,
        contenders.farm(options.model, None, "cpu") as farm,
        contenders.faster_whisper(options.model, None, Path(scratch)) as peer,
    ):
        print(f"{options.model:<28} {'size':>6} {farm.name:>13} {peer.name} longest runs missing")
        for name, language, entries in _recordings(options.manifests):
            ordered = _taking_turns(entries) if options.take_turns else entries
            corpus = join(ordered, Path(scratch) / "joined.mp3")
            errors = [
                count_errors(corpus.text or "", each.transcribe(corpus.path).text, language)
                for each in (farm, peer)
            ]
            report(name, language, *errors)
            pooled[language] = [a + b for a, b in zip(pooled[language], errors, strict=True)]
    for language, errors in sorted(pooled.items()):
        report("pooled", language, *errors)


def _recordings(manifests: list[Path]) -> Iterator[tuple[str, str, list[Entry]]]:
    for manifest in manifests:
        with_text = [entry for entry in read_manifest(manifest) if entry.get("text")]
        for language, entries in _grouped(with_text, "language").items():
            yield manifest.resolve().parent.name, language or "en", entries


def _taking_turns(entries: list[Entry]) -> list[Entry]:
    rounds = zip_longest(*_grouped(entries, "speaker").values())
    return list(filter(None, chain.from_iterable(rounds)))


def _grouped(entries: list[Entry], field: str) -> dict[str | None, list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[entry.get(field)].append(entry)
    return groups


if __name__ == "__main__":
    main()
