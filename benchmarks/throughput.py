"""How much audio a real farm moves when its model takes no time.

First the recordings are prepared, with no model worker. Then an instant one starts, and everything
else is timed: dispatch, claim, reading the audio from the store, completion, and reduce.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from stenofarm.timebase import to_seconds
from tests.support import media
from tests.support.farm import RunningFarm, process, running_farm
from tests.support.load.instant import MODEL

SLOTS = 4
POLL_SECONDS = 0.5
# A piece of the sample's MP3 is repeated, since encoding hours would take longer than the run.
PIECE_REPEATS = 20
NAMES = ("prepare", "reduce", "dispatcher", "garage", "postgres", "valkey", "instant", " api ")


def _recording(folder: Path, hours: float) -> Path:
    piece = media.speech(PIECE_REPEATS)
    encoded = media.write_audio(folder / "piece.mp3", piece).read_bytes()
    path = folder / "recording.mp3"
    path.write_bytes(encoded * max(round(hours * 3600 / to_seconds(len(piece))), 1))
    return path


def _cpu_seconds() -> Counter[str]:
    used: Counter[str] = Counter()
    for child in psutil.Process().children(recursive=True):
        command = " ".join(child.cmdline())
        if name := next((name for name in NAMES if name in command), None):
            used[name.strip()] += sum(child.cpu_times()[:4])
    return used


def _wait_for_none(farm: RunningFarm, query: str) -> None:
    while farm.sql(query):
        time.sleep(POLL_SECONDS)
    assert not farm.sql("SELECT error_message FROM jobs WHERE status = 'failed'")


def _shares(used: Counter[str]) -> str:
    return ", ".join(f"{name} {seconds:.1f}" for name, seconds in used.most_common())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path, nargs="?", help="by default, an hour of the sample")
    parser.add_argument("--jobs", type=int, default=20)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        running_farm(Path(scratch) / "farm", "--workers=0") as farm,
    ):
        recording = options.recording or _recording(Path(scratch), 1)
        # The first job pays for the prepare worker's imports.
        farm.client.wait(
            farm.client.submit(media.write_audio(Path(scratch) / "quiet.wav", media.silence(1))).id
        )
        farm.sql("DELETE FROM jobs")
        before = _cpu_seconds()
        for _ in range(options.jobs):
            farm.client.submit(recording, model=MODEL)
        _wait_for_none(farm, "SELECT 1 FROM jobs WHERE length IS NULL AND ended_at IS NULL")
        used = _cpu_seconds() - before
        audio = to_seconds(int(farm.sql("SELECT sum(length) FROM jobs")[0][0]))
        ((tasks,),) = farm.sql("SELECT count(*) FROM tasks WHERE kind = 'transcribe'")
        print(f"{audio / 3600:.1f} h in {tasks} tasks, {len(os.sched_getaffinity(0))} cores")
        print(f"prepare: {audio / used['prepare']:.0f}x real time per core")
        print(f"  CPU seconds: {_shares(used)}")

        before = _cpu_seconds()
        worker = [sys.executable, "-m", "tests.support.load.instant", str(SLOTS)]
        with process(worker, farm.env, stderr=subprocess.DEVNULL):
            _wait_for_none(farm, "SELECT 1 FROM jobs WHERE ended_at IS NULL")
            used = _cpu_seconds() - before
        ((took,),) = farm.sql(
            """SELECT (SELECT max(ended_at) FROM jobs) - min(sent_at)
            FROM tasks WHERE kind = 'transcribe'"""
        )
        seconds = took.total_seconds()
        print(f"the rest: {audio / seconds:.0f} audio seconds a second, over {seconds:.1f} s")
        print(f"  CPU seconds, with the instant worker's start: {_shares(used)}")


if __name__ == "__main__":
    main()
