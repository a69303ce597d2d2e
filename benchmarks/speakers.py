"""Measures diarization: its accuracy on a real farm, and its speed on one core and on all.

The networks are found as a worker finds them, so STENOFARM_SPEAKER_MODELS applies.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from random import Random
from statistics import mean
from typing import Any

from benchmarks import conversations
from benchmarks.conversations import Said, Utterance, Voices
from benchmarks.long import OTHER_FARM, say
from benchmarks.speaker_scoring import (
    Attribution,
    DiarizationErrors,
    correctly_attributed,
    diarization_errors,
    read_rttm,
    word_attribution,
)
from benchmarks.usage import Usage
from stenofarm.audio.pcm import to_floats
from stenofarm.audio.recording import Recording
from stenofarm.catalog.models import CPU_DEFAULT_MODEL, canonical_model
from stenofarm.diarization.clustering import SpeakerCount
from stenofarm.diarization.embeddings import embed_chunks
from stenofarm.diarization.speakers import find_speakers
from stenofarm.diarization.words import WordTimes, reassign_short_sentences
from stenofarm.hardware.devices import usable_cores
from stenofarm.models import jobs
from stenofarm.models.chunks import PER_TASK
from stenofarm.services import objects
from stenofarm.settings import load_settings
from stenofarm.speech.loading import load_recogniser
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.timebase import to_seconds
from stenofarm.workers.stages.diarize import load_networks
from tests.support.farm import RunningFarm, running_farm

COLLARS = (0.0, 0.25)
PARTS_OF_A_LONG_RECORDING = 6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    measures = ["real", "real-speed", "conversations", "long", "speed", "der"]
    parser.add_argument("measure", choices=measures)
    parser.add_argument(
        "paths",
        type=Path,
        nargs="+",
        help="manifests of clips with a `speaker`; for real and real-speed, manifests of English "
        "conversations with `turns` or `segments`; for der, folders of recordings with .rttm files",
    )
    parser.add_argument("--voices", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("--clips", type=int, default=10, help="the most that a voice says")
    parser.add_argument("--trials", type=int, default=5, help="conversations of each size")
    parser.add_argument("--hours", type=float, default=3, help="of the long recording")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", help="by default, the farm's")
    parser.add_argument(
        "--channels",
        choices=["averaged", "unchanged", "separate"],
        default="averaged",
        help="for real: submit the channels' average, or the file, or it with channels=separate",
    )
    parser.add_argument("--true-count", action="store_true", help="for real: give it as `speakers`")
    parser.add_argument("--save", type=Path, help="for real: a folder for the JSON transcripts")
    options = parser.parse_args()
    for path in options.paths:
        if options.measure == "der" and not list(path.glob("*.rttm")):
            parser.error(f"{path} is not a folder with .rttm files")
        if options.measure != "der" and not path.is_file():
            parser.error(f"{path} is not a file")
    if options.measure == "der":
        with fresh_farm(options.model) as farm:
            for folder in options.paths:
                _error_rates(farm, folder)
        return
    if options.measure in ("real", "real-speed"):
        try:
            sets = {path: conversations.read_conversations(path) for path in options.paths}
        except KeyError:
            parser.error("each line of a manifest needs `audio`, and `turns` or `segments`")
        if options.measure == "real-speed":
            for manifest, recordings in sets.items():
                _time_stage(manifest.absolute().parent.name, recordings, options.model)
            return
        if options.save:
            options.save.mkdir(parents=True, exist_ok=True)
        with fresh_farm(options.model) as farm, tempfile.TemporaryDirectory() as scratch:
            for manifest, recordings in sets.items():
                _real(farm, manifest.absolute().parent.name, recordings, Path(scratch), options)
        return
    voices = conversations.read_voices(options.paths)
    if max(options.voices) > len(voices):
        parser.error(f"the manifests have only {len(voices)} voices: lower --voices")
    measure = {"conversations": _conversations, "long": _long, "speed": _speed}[options.measure]
    with tempfile.TemporaryDirectory() as scratch:
        measure(voices, Path(scratch) / "talk.wav", Random(options.seed), options)


def _real(
    farm: RunningFarm,
    name: str,
    recordings: dict[Path, list[Utterance]],
    scratch: Path,
    options: argparse.Namespace,
) -> None:
    """Print how well the words of each real conversation, and of the set, are attributed."""
    total, right_counts = Attribution(), []
    for path, reference in recordings.items():
        true = len({each.speaker for each in reference})
        asked: dict[str, Any] = {"speakers": true} if options.true_count else {}
        if options.channels == "separate":
            asked["channels"] = "separate"
        is_averaged = options.channels == "averaged"
        audio = conversations.mixed_to_mono(path, scratch) if is_averaged else path
        job_id = _completed(farm, audio, **asked)
        transcript = farm.http.get(f"/v1/jobs/{job_id}/transcript").raise_for_status()
        if options.save:
            (options.save / f"{path.stem}.json").write_bytes(transcript.content)
        found = [Utterance(s["speaker"] or "", s["text"]) for s in transcript.json()["segments"]]
        ours = len({each.speaker for each in found} - {""})
        total += (scores := word_attribution(reference, found))
        right_counts.append(ours == true)
        say(f"  {path.stem}: {ours} of {true} speakers; {_describe(scores)}")
    say(f"{name}: the right count in {sum(right_counts)} of {len(recordings)}; {_describe(total)}")


def _describe(scores: Attribution) -> str:
    return (
        f"{scores.right / max(scores.aligned, 1):.1%} of {scores.aligned} words have the right "
        f"speaker; of {scores.short} short replies, {scores.short_wrong} have the wrong one and "
        f"{scores.short_lost} are lost"
    )


def _conversations(voices: Voices, path: Path, chance: Random, options: argparse.Namespace) -> None:
    with fresh_farm(options.model) as farm:
        for count in options.voices:
            counts, marks = [], []
            for _ in range(options.trials):
                turns = conversations.taking_turns(voices, count, options.clips, chance)
                said = conversations.write(path, turns, chance)
                words = _words(farm, _completed(farm, path))
                counts.append(len({word.speaker for word in words}))
                marks.append(correctly_attributed(said, words))
            pooled = [mark for each in marks for mark in each]
            say(
                f"{count} voices: found {counts}; {mean(pooled):.1%} of {len(pooled)} words right, "
                f"{min(map(mean, marks)):.1%} in the worst conversation"
            )


def _long(voices: Voices, path: Path, chance: Random, options: argparse.Namespace) -> None:
    count = max(options.voices)
    turns = conversations.taking_turns(voices, count, options.clips, chance)
    said = conversations.write(
        path, conversations.lasting(options.hours * 3600, turns, chance), chance
    )
    with fresh_farm(options.model) as farm:
        words = _words(farm, _completed(farm, path))
        (usage := Usage(farm.up.pid)).sample()
        cpu_seconds = sum(farm.child("--stage diarize").cpu_times()[:2])
    marks, length = correctly_attributed(said, words), said[-1].end
    size = -(-len(marks) // PARTS_OF_A_LONG_RECORDING)
    parts = [f"{mean(marks[at : at + size]):.1%}" for at in range(0, len(marks), size)]
    say(f"{length / 3600:.2f} h, {count} voices: found {len({word.speaker for word in words})}")
    say(f"{mean(marks):.1%} of {len(marks)} words right; from start to end: {', '.join(parts)}")
    say(
        f"The diarize worker: {cpu_seconds:.0f} CPU s, {length / cpu_seconds:.0f}x real time, "
        f"{usage.peak_megabytes['diarize worker']:.0f} MB at its peak"
    )


def _speed(voices: Voices, path: Path, chance: Random, options: argparse.Namespace) -> None:
    turns = conversations.taking_turns(voices, max(options.voices), options.clips, chance)
    conversations.write(path, turns, chance)
    _time_stage(f"{max(options.voices)} voices", [path], options.model)


def _time_stage(name: str, recordings: Iterable[Path], model: str | None) -> None:
    """Time the stage's own work, one recording at a time. The words are transcription's."""
    recogniser = load_recogniser(canonical_model(model or CPU_DEFAULT_MODEL))
    networks, seconds = load_networks(load_settings()), dict.fromkeys([1, usable_cores()], 0.0)
    length = 0
    for path in recordings:
        with Recording(path) as recording:
            chunks = [(chunk.span, to_floats(chunk.samples)) for chunk in recording.chunks()]
            length += recording.length
        spans, audio = zip(*chunks, strict=True)
        results = list(zip(spans, recogniser.transcribe(audio, RecognitionOptions()), strict=True))
        batches = [chunks[at : at + PER_TASK] for at in range(0, len(chunks), PER_TASK)]
        for threads in seconds:
            start = time.perf_counter()
            with ThreadPoolExecutor(threads) as slots:
                embedded = list(slots.map(lambda each: list(embed_chunks(networks, each)), batches))
            segments = list(map(WordTimes(results).discount_wordless, embedded))
            speakers = find_speakers(segments.copy, SpeakerCount())
            reassign_short_sentences(networks, speakers, zip(results, audio, strict=True))
            seconds[threads] += time.perf_counter() - start
    for threads, taken in seconds.items():
        speed = to_seconds(length) / taken
        say(f"{name}, {to_seconds(length):.0f} s on {threads} core(s): {speed:.1f}x real time")


def _error_rates(farm: RunningFarm, folder: Path) -> None:
    """Print the DER of the turns that the stage stores, before any word is assigned to them."""
    totals, right_counts = dict.fromkeys(COLLARS, DiarizationErrors()), []
    for rttm in sorted(folder.glob("*.rttm")):
        (audio,) = (path for path in folder.glob(f"{rttm.stem}.*") if path != rttm)
        reference, found = read_rttm(rttm), _turns(farm, _completed(farm, audio))
        errors = {collar: diarization_errors(reference, found, collar) for collar in COLLARS}
        totals = {collar: totals[collar] + errors[collar] for collar in COLLARS}
        true, ours = (len({turn.speaker for turn in each}) for each in (reference, found))
        right_counts.append(true == ours)
        say(f"  {rttm.stem}: {ours} of {true} speakers, DER {errors[0].rate:.1%} with no collar")
    say(f"{folder.name}: the right count in {sum(right_counts)} of {len(right_counts)}")
    for collar, each in totals.items():
        say(
            f"{folder.name}, collar {collar} s on each side, overlap scored: DER {each.rate:.1%} "
            f"(missed {each.missed / each.speech:.1%}, false {each.false_alarm / each.speech:.1%}, "
            f"confused {each.confused / each.speech:.1%}) of {each.speech:.0f} s"
        )


@contextmanager
def fresh_farm(model: str | None) -> Iterator[RunningFarm]:
    """Run a temporary farm, whatever other farm the environment names."""
    for name in [name for name in os.environ if name.startswith(OTHER_FARM)]:
        del os.environ[name]
    options = [f"--model={model}"] if model else []
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        running_farm(Path(scratch) / "farm", "--quiet", *options) as farm,
    ):
        yield farm


def _completed(farm: RunningFarm, path: Path, **options: Any) -> str:
    job = farm.client.wait(farm.client.submit(path, diarize=True, **options).id)
    failures = [each for each in job.warnings if each.code == "diarization_failed"]
    for notice in filter(None, [job.error, *failures]):
        sys.exit(notice.message)
    return job.id


def _words(farm: RunningFarm, job_id: str) -> Sequence[Said]:
    segments = farm.client.transcript(job_id).segments
    return [Said(w.start, w.end, w.speaker or "") for each in segments for w in each.words]


def _turns(farm: RunningFarm, job_id: str) -> Sequence[Said]:
    with farm.inside.database.transaction() as session:
        key = jobs.find(session, job_id).speakers_key
    turns = objects.read_turns(farm.inside.storage, key) or []
    return [Said(to_seconds(t.start), to_seconds(t.end), str(t.speaker)) for t in turns]


if __name__ == "__main__":
    main()
