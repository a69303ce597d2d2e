"""A real worker whose recogniser follows a script, for tests of faults.

Each call makes the file `started-PID` in the given folder and waits for the file `go`. If the file
`crash` exists it then raises. Otherwise each chunk says the worker's name.
"""

import os
import sys
import time
from pathlib import Path

from stenofarm import logs
from stenofarm.farm import join_farm
from stenofarm.settings import load_settings
from stenofarm.transcript.chunks import ChunkResult, ChunkWord
from stenofarm.workers.broker import Queue
from stenofarm.workers.model_worker import run_model_worker


class Scripted:
    def __init__(self, folder, name):
        self.folder, self.name = folder, name

    def transcribe(self, chunks, options):
        (self.folder / f"started-{os.getpid()}").touch()
        while not (self.folder / "go").exists():
            time.sleep(0.02)
        if (self.folder / "crash").exists():
            raise RuntimeError("as the script says")
        word = ChunkWord(text=f" {self.name}.", start=1600, end=8000, logprob=-0.1)
        result = ChunkResult(
            words=[word], language="en", language_probabilities={"en": 1}, no_speech_prob=0
        )
        return [result] * len(chunks)


if __name__ == "__main__":
    folder, model, name = sys.argv[1:]
    logs.configure()
    queue = Queue("transcribe", model, "cpu")
    run_model_worker(join_farm(load_settings()), queue, lambda _: Scripted(Path(folder), name), 1)
