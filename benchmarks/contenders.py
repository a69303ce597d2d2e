"""The programs that are compared. Each runs in processes of its own, and stays loaded."""

import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE, Popen

import psutil

from benchmarks.conversations import decoded
from benchmarks.corpus import TimedWord
from benchmarks.usage import Usage
from stenofarm.catalog.models import repository_of
from stenofarm.cli.commands.live import paced
from stenofarm.client import Client
from stenofarm.hardware.devices import Accelerator
from stenofarm.local.supervisor import POLL_SECONDS, START_SECONDS, ChildProcess, stenofarm_command
from stenofarm.local.temporary_farm import farm_in_folder, read_env
from stenofarm.timebase import SAMPLE_RATE
from stenofarm.transcript.types import Transcript

_FRAME_BYTES = 2 * SAMPLE_RATE // 20


@dataclass(frozen=True)
class Transcription:
    # None if the contender makes no transcript.
    text: str | None
    language: str | None
    words: list[TimedWord]
    unreliable_seconds: float = 0.0

    @staticmethod
    def from_transcript(transcript: Transcript) -> "Transcription":
        words = [(w.word, w.start, w.end) for part in transcript.segments for w in part.words]
        lost = sum(gap.end - gap.start for gap in transcript.gaps if gap.reason == "unreliable")
        return Transcription(transcript.text, transcript.language, words, lost)


@dataclass(frozen=True)
class Contender:
    name: str
    transcribe: Callable[[Path], Transcription]
    # The process that holds the model, unless a device does.
    pid: int | None = None

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def cpu_seconds(self) -> float:
        return Usage(self.pid).cpu_seconds()


@dataclass(frozen=True, kw_only=True)
class LocalFarm(Contender):
    model: str
    client: Client
    data: Path

    def cpu_seconds(self) -> float:
        """Return that of the whole farm, with its services."""
        return Usage(psutil.Process(self.pid).ppid()).cpu_seconds()

    def stream(self, path: Path, language: str | None) -> Transcription:
        """Send the recording to a live stream, at its own pace."""
        audio = decoded(path).tobytes()
        frames = (audio[at : at + _FRAME_BYTES] for at in range(0, len(audio), _FRAME_BYTES))
        messages = self.client.live(
            paced(frames, 2 * SAMPLE_RATE),
            sample_rate=SAMPLE_RATE,
            encoding="pcm_s16le",
            language=language,
        )
        finals = [message for message in messages if message["type"] == "final"]
        words = [(w["word"], w["start"], w["end"]) for final in finals for w in final["words"]]
        return Transcription(" ".join(final["text"] for final in finals), language, words)

    def time_another_worker(self) -> float:
        """The farm's own worker has been the first to start."""
        joining = read_env(self.data / "env")
        command = stenofarm_command("worker", "--accelerator=cpu", f"--model={self.model}")
        log = self.data / "worker.log"
        start = time.perf_counter()
        worker = ChildProcess("The worker", command, log, os.environ | joining).start()
        try:
            while not any(
                each.id.endswith(f":{worker.process.pid}") and each.state == "ready"
                for each in self.client.fleet().workers
            ):
                if not worker.running or time.perf_counter() - start > START_SECONDS:
                    raise RuntimeError(f"The worker did not start: {log.read_text()}")
                time.sleep(POLL_SECONDS)
            return time.perf_counter() - start
        finally:
            worker.process.terminate()
            worker.process.wait()


@contextmanager
def farm(
    model: str | None,
    language: str | None,
    accelerator: Accelerator,
    name: str = "stenofarm",
    live_slots: int | None = 1,
) -> Iterator[LocalFarm]:
    with (
        tempfile.TemporaryDirectory(prefix="stenofarm-") as data,
        farm_in_folder(Path(data), model, accelerator, live_slots=live_slots) as (url, key),
        Client(url, key) as client,
    ):

        def transcribe(path: Path) -> Transcription:
            return Transcription.from_transcript(
                client.result(client.submit(path, language=language).id)
            )

        workers = client.fleet().workers
        print(f"The farm has {len(workers)} worker(s) on {workers[0].device}")
        pid = int(workers[0].id.rpartition(":")[2]) if accelerator == "cpu" else None
        yield LocalFarm(
            name, transcribe, pid, model=workers[0].model, client=client, data=Path(data)
        )


@contextmanager
def faster_whisper(model: str, language: str | None, scratch: Path) -> Iterator[Contender]:
    converted, fresh = scratch / "ctranslate2", multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, fresh) as process:
        process.submit(_convert, repository_of(model), converted).result()
    with _peer("faster-whisper", "benchmarks.peer", str(converted), language) as peer:
        yield peer


def onnx_asr(model: str, quantization: str | None) -> AbstractContextManager[Contender]:
    return _peer("onnx-asr", "benchmarks.onnx_peer", model, quantization)


@contextmanager
def _peer(name: str, module: str, *arguments: str | None) -> Iterator[Contender]:
    command = [sys.executable, "-m", module, *filter(None, arguments)]
    with Popen(command, stdin=PIPE, stdout=PIPE, text=True) as peer:

        def transcribe(path: Path) -> Transcription:
            print(json.dumps(str(path)), file=peer.stdin, flush=True)
            if not (answer := peer.stdout.readline()):
                raise SystemExit(f"{name} has failed, as it says above.")
            return Transcription(*json.loads(answer))

        yield Contender(name, transcribe, peer.pid)


def _convert(checkpoint: str, folder: Path) -> None:
    from ctranslate2.converters import TransformersConverter

    files = ["tokenizer.json", "preprocessor_config.json"]
    TransformersConverter(checkpoint, copy_files=files).convert(str(folder), quantization="int8")
