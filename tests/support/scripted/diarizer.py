"""A real diarize worker whose networks follow a script. They find one speaker throughout.

Each window makes the file `started-listening` in the given folder and waits for the file `go`.
If the file `crash` exists it then raises.
"""

import time

import numpy as np

from stenofarm.diarization.embeddings import SEGMENTATION_FRAMES
from stenofarm.workers.process.worker import serve_stage
from stenofarm.workers.stages.diarize import Diarizer


class ScriptedNetworks:
    identity = "scripted"

    def __init__(self, folder):
        self.folder = folder

    def segment(self, window):
        (self.folder / "started-listening").touch()
        while not (self.folder / "go").exists():
            time.sleep(0.02)
        if (self.folder / "crash").exists():
            raise RuntimeError("as the script says")
        return np.tile([True, False, False], (SEGMENTATION_FRAMES, 1))

    def embed(self, samples):
        return np.ones(8, np.float32)


def serve(farm, folder):
    diarizer = Diarizer(lambda _: ScriptedNetworks(folder))
    serve_stage(farm, "diarize", {"diarize": diarizer, "enrol": diarizer.enrol}, 2)
