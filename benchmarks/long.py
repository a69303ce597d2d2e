"""Sends recordings of several lengths through fresh farms, and compares their time and memory."""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, cycle, islice
from pathlib import Path
from typing import TypeVar

import av

from benchmarks.usage import Usage
from stenofarm.client import Client, Job, StenofarmError, Transcript
from stenofarm.settings import variable
from stenofarm.speech.sample import SAMPLE_PATH
from stenofarm.timebase import SAMPLE_RATE
from tests.support.farm import running_farm

BIT_RATE = 64_000
# Of an MP3 frame at 16 kHz.
FRAME_SAMPLES = 576
# The recording, three times over, and its chunks as PCM.
DISK_BYTES_PER_HOUR = 3600 * (3 * BIT_RATE // 8 + 2 * SAMPLE_RATE)
FIRST_WORDS_POLL_SECONDS = 0.25
POLL_SECONDS = 3
REPORT_SECONDS = 60
LATE_PROGRESS = 0.85
TRIES = 10
EXPORTED = ("json", "txt", "srt", "vtt")
# Left in the shell, these would point the new farm at another one's services.
OTHER_FARM = tuple(map(variable, ("database_", "broker_", "s3_")))

# By the label of its row. A figure that could not be had is left out.
Figures = dict[str, float]
Answer = TypeVar("Answer")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "recording", nargs="?", type=Path, default=SAMPLE_PATH, help="dense speech to repeat"
    )
    parser.add_argument("--hours", nargs="+", default=["1", "10"])
    parser.add_argument("--model", default="whisper-tiny")
    options = parser.parse_args()
    # `--hours` also takes a recording that is named right after the numbers.
    if Path(options.hours[-1]).is_file():
        options.recording = Path(options.hours.pop())
    try:
        lengths = sorted({float(hours) for hours in options.hours})
    except ValueError:
        lengths = []
    if not lengths or lengths[0] <= 0:
        parser.error("--hours takes numbers above 0, and the recording must be a file")
    if not options.recording.is_file():
        parser.error(f"{options.recording} is not a file")
    needed = lengths[-1] * DISK_BYTES_PER_HOUR
    if shutil.disk_usage(tempfile.gettempdir()).free < needed:
        parser.error(f"the farm needs {needed / 1e9:.1f} GB: set TMPDIR to a folder that has them")
    for name in [name for name in os.environ if name.startswith(OTHER_FARM)]:
        del os.environ[name]

    say(f"{options.model}, {options.recording.name}, {len(os.sched_getaffinity(0))} cores")
    frames = list(islice(encode(options.recording), frame_count(lengths[-1])))
    runs: dict[float, Figures] = {}
    for hours in lengths:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            path = Path(scratch) / "long.mp3"
            with path.open("wb") as file:
                file.writelines(islice(cycle(frames), frame_count(hours)))
            say(f"{hours:g} h: starting a farm for {path.stat().st_size / 1e6:.0f} MB of MP3")
            with running_farm(
                Path(scratch) / "farm", "--quiet", f"--model={options.model}"
            ) as farm:
                run = Run(farm.client, Usage(farm.up.pid), f"{hours:g} h")
                runs[hours] = run.measure(path)
                # After every run, so that a later failure loses nothing.
                report(runs)
                if not run.is_whole:
                    sys.exit("The run did not complete, so its figures do not count.")


def encode(recording: Path) -> Iterator[bytes]:
    """Return MP3 frames. The first refers to none before it, so they can be written round again."""
    encoder = av.CodecContext.create("libmp3lame", "w")
    encoder.sample_rate, encoder.bit_rate = SAMPLE_RATE, BIT_RATE
    encoder.layout, encoder.format = "mono", "s16p"
    with av.open(str(recording)) as container:
        for frame in chain(container.decode(audio=0), [None]):
            yield from map(bytes, encoder.encode(frame))


def frame_count(hours: float) -> int:
    return round(hours * 3600 * SAMPLE_RATE / FRAME_SAMPLES)


class Run:
    """One job. Its times count from when the upload's last byte was sent."""

    def __init__(self, client: Client, usage: Usage, name: str) -> None:
        self.is_whole = False
        self._client, self._usage, self._name = client, usage, name
        self._figures: Figures = {}
        self._uploaded_at = time.monotonic()

    def measure(self, path: Path) -> Figures:
        try:
            self._transcribe(path)
            self.is_whole = True
        except StenofarmError as error:
            self._say(f"{error.code}: {error}")
        self._usage.sample()
        for part in self._usage.restarted():
            self._say(f"more than one process served as the {part}")
        peaks = self._usage.peak_megabytes
        return self._figures | {f"peak MB, {part}": peaks[part] for part in sorted(peaks)}

    def _transcribe(self, path: Path) -> None:
        cpu_before = self._usage.cpu_seconds()
        job = self._client.submit(path, on_upload=self._note_upload)
        self._figures["s to the job's id"] = self._elapsed()
        self._await_first_words(job.id)
        job = self._await_end(job)
        self._figures["s to completion"] = self._elapsed()
        self._figures["CPU s of the farm"] = self._usage.cpu_seconds() - cpu_before
        if job.error:
            raise StenofarmError(job.error.code, job.error.message)
        exports = {f: patiently(partial(self._client.export, job.id, f)) for f in EXPORTED}
        transcript = Transcript.model_validate_json(exports["json"])
        self._figures["s of audio"] = transcript.duration
        self._figures["words"] = word_count(transcript)
        for warning in transcript.warnings:
            self._say(warning.message)

    def _await_first_words(self, job_id: str) -> None:
        while True:
            job = patiently(partial(self._client.job, job_id, wait=FIRST_WORDS_POLL_SECONDS))
            if patiently(partial(self._client.export, job_id, "txt", partial=True)).strip():
                self._figures["s to the first words"] = self._elapsed()
                self._say("the first words are readable")
                return
            if job.ended:
                return

    def _await_end(self, job: Job) -> Job:
        reported_at, wants_partial = self._elapsed(), True
        while not (job := patiently(partial(self._client.job, job.id, wait=POLL_SECONDS))).ended:
            self._usage.sample()
            if wants_partial and job.progress >= LATE_PROGRESS:
                wants_partial = False
                self._read_partial(job.id)
            if self._elapsed() - reported_at >= REPORT_SECONDS:
                reported_at = self._elapsed()
                self._say(f"{job.progress:.0%} done")
        if "words of the late partial" not in self._figures:
            self._say("the job ended before a late partial transcript could be read")
        return job

    def _read_partial(self, job_id: str) -> None:
        transcript = patiently(partial(self._client.transcript, job_id, partial=True))
        if any(warning.code == "partial" for warning in transcript.warnings):
            self._figures["words of the late partial"] = word_count(transcript)

    def _note_upload(self, _sent: int, _size: int) -> None:
        self._uploaded_at = time.monotonic()

    def _elapsed(self) -> float:
        return time.monotonic() - self._uploaded_at

    def _say(self, news: str) -> None:
        say(f"{self._name}, after {self._elapsed():.0f} s: {news}")


def patiently(request: Callable[[], Answer]) -> Answer:
    """A busy farm's one 503 should not cost half an hour's run."""
    for _ in range(TRIES - 1):
        try:
            return request()
        except StenofarmError as error:
            say(f"Asking again after: {error}")
            time.sleep(POLL_SECONDS)
    return request()


def word_count(transcript: Transcript) -> int:
    return sum(len(segment.words) for segment in transcript.segments)


def report(runs: dict[float, Figures]) -> None:
    """The last column is the longest run's figure over the shortest's."""
    shortest, longest = runs[min(runs)], runs[max(runs)]
    heads = [f"{hours:g} h" for hours in runs] + ["ratio"] * (len(runs) > 1)
    say(" " * 30 + "".join(f"{head:>12}" for head in heads))
    for label in dict.fromkeys(chain(longest, *runs.values())):
        cells = [f"{run[label]:.1f}" if label in run else "-" for run in runs.values()]
        if len(runs) > 1 and shortest.get(label) and label in longest:
            cells.append(f"{longest[label] / shortest[label]:.2f}")
        say(f"{label:<30}" + "".join(f"{cell:>12}" for cell in cells))


def say(line: str) -> None:
    print(line, flush=True)


if __name__ == "__main__":
    main()
