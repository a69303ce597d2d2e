"""Measures the redaction of card and phone numbers on a real farm: recall, false alarms and cost.

Each section runs only if it is given its recordings. It needs eSpeak NG, and FFmpeg with flite.
"""

import argparse
import io
import json
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from benchmarks.calls import MONTHS, TEENS, TENS, Call, Phrase, build_calls
from benchmarks.dictation import NAMES
from benchmarks.long import say
from benchmarks.speakers import fresh_farm
from benchmarks.usage import Usage
from stenofarm.audio.dsp import Flags, split_frames
from stenofarm.audio.pcm import Channels
from stenofarm.timebase import SAMPLE_RATE
from stenofarm.transcript.types import Transcript, Word
from tests.support.farm import RunningFarm

NUMBER_POLICIES = "card,phone,account"
# So many digits in a row give a number away in part.
RUN = 4
# A job is repeated until about this much audio is timed.
TIMED_SECONDS, MIN_RUNS = 1200, 4

_FRAME = SAMPLE_RATE // 100
# The bins of a frame's spectrum within the telephone's band, without those near the 1 kHz beep.
_COMPARED_BINS = [*range(3, 8), *range(13, 35)]
# A frame is audible if the copy has this share of the original's amplitude.
_AUDIBLE_GAIN = 0.1
_SILENT_ENERGY = 1e-6
_HOMOPHONES = {"oh": 0, "o": 0, "won": 1, "to": 2, "too": 2, "for": 4, "fore": 4, "ate": 8}
_VALUES = {name: value for value, name in enumerate([*NAMES, *TEENS])} | _HOMOPHONES
_VALUES |= {name: 10 * tens for tens, name in enumerate(TENS, 2)}
_REPEATS = {"double": 2, "triple": 3}


def main() -> None:
    options = _options()
    with fresh_farm(options.model) as farm, tempfile.TemporaryDirectory() as scratch:
        if options.digits:
            folder = options.save or Path(scratch)
            folder.mkdir(parents=True, exist_ok=True)
            calls = build_calls(
                options.digits, options.calls, folder, options.seed, options.talk_over
            )
            _recall(farm, list(calls), options.redact)
        for manifest in options.harmless:
            _false_alarms(farm, manifest)
        if options.cost:
            # Workers load their models for the first job that needs them.
            farm.client.result(farm.client.submit(options.cost[0], redact="all").id)
        for recording in options.cost:
            _cost(farm, recording)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--digits",
        type=Path,
        metavar="MANIFEST",
        help="for recall: recorded digits, each with `audio`, `speaker` and its name as `text`",
    )
    parser.add_argument("--calls", type=int, default=200)
    parser.add_argument("--seed", type=int, default=6, help="the rules were tuned on 1 to 5, 11")
    parser.add_argument("--talk-over", action="store_true", help="the agent talks over each number")
    parser.add_argument("--redact", default="card,phone", help="the policies for the calls")
    parser.add_argument("--save", type=Path, help="a folder for the calls and what became of them")
    for name, metavar, about in (
        ("--harmless", "MANIFEST", "for false alarms: recordings without such numbers, as `audio`"),
        ("--cost", "RECORDING", "for CPU time: English recordings, a short one first"),
    ):
        parser.add_argument(name, type=Path, nargs="+", default=[], metavar=metavar, help=about)
    parser.add_argument("--model", help="by default, the farm's")
    options = parser.parse_args()
    if not (paths := [*filter(None, [options.digits]), *options.harmless, *options.cost]):
        parser.error("give --digits, --harmless or --cost")
    for path in paths:
        if not path.is_file():
            parser.error(f"{path} is not a file")
    if options.calls < 1:
        parser.error("--calls must be at least 1")
    return options


def _recall(farm: RunningFarm, calls: Sequence[Call], policies: str) -> None:
    """Redact the calls, transcribe their masked copies again, and print what is left of them."""

    def submit(call: Call, path: Path, **options: Any) -> str:
        channels = "separate" if call.layout == "separate" else "mix"
        return farm.client.submit(path, channels=channels, **options).id

    # With `hash`, each masked word keeps its own time.
    first = [submit(call, call.path, redact=policies, redact_text="hash") for call in calls]
    total, parts = Counter[str](), defaultdict[str, Counter[str]](Counter)
    redacted = []
    for call, job_id in zip(calls, first, strict=True):
        if error := farm.client.wait(job_id).error:
            raise SystemExit(f"{call.path.stem} failed: {error.message}")
        (copy := call.path.with_suffix(".flac")).write_bytes(_audio(farm, job_id))
        # A language is given, as beeps could be taken for another one.
        redacted.append((call, copy, job_id, submit(call, copy, language="en")))
    for call, copy, *job_ids in redacted:
        transcript, again = map(farm.client.result, job_ids)
        audible = audible_frames(call.path.read_bytes(), copy.read_bytes())
        total += (counts := score(call, _words(transcript), audible, _words(again)))
        for part in call.kind, call.style, call.setting, call.layout, f"voice {call.voice}":
            parts[part] += counts
        saved = {"truth": asdict(call), "transcript": transcript.model_dump(), "again": again.text}
        call.path.with_suffix(".json").write_text(json.dumps(saved, default=str))
        if leaks := {name: count for name, count in counts.items() if "left" in name and count}:
            say(f"  {call.path.stem} ({call.style}, {call.setting}, {call.voice}): {leaks}")
    for part, counts in sorted(parts.items()):
        say(f"  {part}: {_describe(counts, 'number')}")
    say(f"{len(calls)} calls were redacted with {policies}")
    say(f"Card and phone numbers: {_describe(total, 'number')}")
    say(f"Expiry dates and security codes: {_describe(total, 'detail')}")
    say(
        f"{RUN} digits in a row are in {total['runs left in text']} redacted transcripts. "
        f"Transcribing the masked audio finds {total['numbers left in audio']} numbers, and {RUN} "
        f"digits in a row of {total['runs left in audio']}"
    )
    say(
        f"Of the other words, {_share(total['other words masked'], total['other words'])} are "
        f"masked; of their time, {_share(total['other frames masked'], total['other frames'])}"
    )


def score(call: Call, words: Sequence[Word], audible: Flags, again: Sequence[Word]) -> Counter[str]:
    """Count a call's digits, and those left in its redacted `words` or in the masked audio.

    If any of a phrase is left, all its digits count. `again` is the masked audio's transcript.
    """
    counts = Counter[str]()
    for phrase in call.phrases:
        frames = audible[int(phrase.start * 100) : int(np.ceil(phrase.end * 100))]
        if not phrase.digits:
            own = [
                word for word in words if phrase.start <= (word.start + word.end) / 2 < phrase.end
            ]
            counts["other words"] += len(own)
            counts["other words masked"] += sum(bool(word.redacted) for word in own)
            counts["other frames"] += len(frames)
            counts["other frames masked"] += int((~frames).sum())
            continue
        name, size = "number" if phrase.kind == call.kind else "detail", len(phrase.digits)
        counts[f"{name} digits"] += size
        counts[f"{name} digits left in text"] += size * any(_reveals(w, phrase) for w in words)
        counts[f"{name} digits left in audio"] += size * bool(frames.any())
    runs = [call.number[at : at + RUN] for at in range(len(call.number) - RUN + 1)]
    for where, written in ("text", words), ("audio", again):
        digits = digits_said(word.word for word in written)
        counts[f"numbers left in {where}"] += call.number in digits
        counts[f"runs left in {where}"] += any(run in digits for run in runs)
    return counts


def _reveals(word: Word, phrase: Phrase) -> bool:
    is_month = phrase.kind == "expiry" and word.word.strip(" ,.?").lower() in MONTHS
    overlaps = word.start < phrase.end and phrase.start < word.end
    return overlaps and (is_month or bool(digits_said([word.word])))


def digits_said(words: Iterable[str]) -> str:
    """Return all the digits that the words could stand for. It shares no code with the rules."""
    digits, previous = "", ""
    for token in re.findall(r"\d|[a-z']+", " ".join(words).lower()):
        value = token if token.isdigit() else str(_VALUES.get(token, ""))
        if previous in TENS and token in NAMES[1:]:
            digits = digits[:-1]
        digits += value * _REPEATS.get(previous, 1)
        previous = token
    return digits


def audible_frames(original: bytes, masked: bytes) -> Flags:
    """Flag the frames of 10 ms in which any channel of the masked copy holds the original."""
    before, after = _spectra(_decode(original)), _spectra(_decode(masked))
    shared = np.abs((after[:, : before.shape[1]] * before.conj()).sum(axis=-1))
    energies = (np.abs(before) ** 2).sum(axis=-1)
    # Near-silence is lost in rounding to 16 bits, which is no sign of a mask.
    is_silent = (energies < _SILENT_ENERGY).all(axis=0)
    is_kept = (shared >= _AUDIBLE_GAIN * energies) & (energies >= _SILENT_ENERGY)
    return np.asarray(is_kept.any(axis=0) | is_silent)


def _spectra(audio: Channels) -> NDArray[np.complex128]:
    return np.fft.rfft(split_frames(audio, _FRAME) * np.hanning(_FRAME))[..., _COMPARED_BINS]


def _decode(content: bytes) -> Channels:
    resampler = av.AudioResampler("fltp", rate=SAMPLE_RATE)
    with av.open(io.BytesIO(content)) as file:
        frames = [each for raw in [*file.decode(audio=0), None] for each in resampler.resample(raw)]
    return np.hstack([frame.to_ndarray() for frame in frames])


def _false_alarms(farm: RunningFarm, manifest: Path) -> None:
    rows = map(json.loads, manifest.read_bytes().splitlines())
    paths = [manifest.parent / row["audio"] for row in rows]
    jobs = [farm.client.submit(path, redact=NUMBER_POLICIES, redact_text="hash") for path in paths]
    words: list[Word] = []
    audible: list[Flags] = []
    for path, job in zip(paths, jobs, strict=True):
        words += _words(farm.client.result(job.id))
        audible.append(audible_frames(path.read_bytes(), _audio(farm, job.id)))
    masked, frames = sum(bool(word.redacted) for word in words), np.concatenate(audible)
    say(
        f"{manifest.absolute().parent.name}: {NUMBER_POLICIES} masks {masked} of {len(words)} "
        f"words ({masked / len(words):.2%}), and {1 - frames.mean():.2%} of the time"
    )


def _cost(farm: RunningFarm, recording: Path) -> None:
    """Print the CPU time of all the farm's processes for a job, with and without redaction.

    The options take turns, so that a busy spell of the machine falls on all.
    """
    usage, seconds = Usage(farm.up.pid), dict.fromkeys([None, NUMBER_POLICIES, "all"], 0.0)
    length = _decode(recording.read_bytes()).shape[1] / SAMPLE_RATE
    runs = max(round(TIMED_SECONDS / length), MIN_RUNS)
    for policies in [*seconds] * runs:
        before = usage.cpu_seconds()
        farm.client.result(farm.client.submit(recording, redact=policies).id)
        seconds[policies] += (usage.cpu_seconds() - before) / runs
    plain = seconds.pop(None)
    ratios = " and ".join(f"{each / plain:.2f}x with {name}" for name, each in seconds.items())
    say(f"{recording.name}, {length:.0f} s: {plain:.1f} CPU s without redaction, {ratios}")


def _audio(farm: RunningFarm, job_id: str) -> bytes:
    return farm.http.get(f"/v1/jobs/{job_id}/audio").raise_for_status().content


def _words(transcript: Transcript) -> list[Word]:
    return sorted((w for each in transcript.segments for w in each.words), key=lambda w: w.start)


def _describe(counts: Counter[str], name: str) -> str:
    digits = counts[f"{name} digits"]
    text, audio = (digits - counts[f"{name} digits left in {each}"] for each in ("text", "audio"))
    return (
        f"of {digits} digits, {_share(text, digits)} are gone from the text and "
        f"{_share(audio, digits)} lie wholly under the mask"
    )


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.1%}" if whole else "none"


if __name__ == "__main__":
    main()
