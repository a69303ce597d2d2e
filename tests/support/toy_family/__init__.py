"""A model family that the package knows nothing of. `tones/` is its folder.

It is not autoregressive and has no `Backend`: one matrix product scores every frame, and CTC's
greedy rule turns the scores into words. Each word is a pure tone.
"""

import json
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, models

from stenofarm.audio.vad import true_runs
from stenofarm.catalog.models import FAMILIES, FamilyEntry, Rank
from stenofarm.speech import families
from stenofarm.timebase import SAMPLE_RATE, Span
from tests.support.safetensors_files import write_safetensors

HERTZ = {"low": 400, "middle": 800, "high": 1600}
FRAME = 320
TONE = 25 * FRAME


def register(monkeypatch):
    """Do what a new family does to the package: add one folder and one entry in the catalogue."""
    monkeypatch.setattr(families, "__path__", [*families.__path__, str(Path(__file__).parent)])
    monkeypatch.setitem(FAMILIES, "tones", FamilyEntry("Tones", Rank(0), ()))


def write_checkpoint(folder):
    config = {"model_type": "tones_ctc", "frame": FRAME, "languages": ["en", "de"]}
    (folder / "config.json").write_text(json.dumps(config))
    vocabulary = {word: id for id, word in enumerate(HERTZ)}
    Tokenizer(models.WordLevel(vocabulary, "low")).save(str(folder / "tokenizer.json"))
    filters = np.stack([_tone(hertz, FRAME) for hertz in HERTZ.values()])
    write_safetensors(folder / "model.safetensors", {"filters": filters})
    return folder


def speak(*words):
    """Return each word's tone, with as long a silence after it."""
    return np.concatenate([np.pad(_tone(HERTZ[word], TONE), (0, TONE)) for word in words])


def find_tones(samples):
    """Stand in for the VAD, which takes no tone for speech."""
    frames = samples[: len(samples) // FRAME * FRAME].reshape(-1, FRAME)
    return [Span(run.start * FRAME, run.end * FRAME) for run in true_runs(frames.any(axis=1))]


def _tone(hertz, length):
    return np.sin(2 * np.pi * hertz * np.arange(length) / SAMPLE_RATE).astype(np.float32) / 2
