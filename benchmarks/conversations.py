"""Conversations made of single speakers' clips, in which it is known who speaks when."""

import json
import wave
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from random import Random

import av
import numpy as np

from stenofarm.audio.pcm import Pcm
from stenofarm.timebase import SAMPLE_RATE, to_samples

PAUSE_SECONDS = (0.0, 0.5)

Voices = dict[str, list[Path]]


@dataclass(frozen=True)
class Said:
    """Times are seconds."""

    start: float
    end: float
    speaker: str


def read_voices(manifests: Iterable[Path]) -> Voices:
    """Each line of a manifest has `audio`, a path relative to it, and `speaker`."""
    voices: Voices = defaultdict(list)
    for manifest in manifests:
        for entry in map(json.loads, manifest.read_bytes().splitlines()):
            voices[entry["speaker"]].append(manifest.parent / entry["audio"])
    return dict(voices)


def taking_turns(
    voices: Voices, count: int, clips_each: int, chance: Random
) -> list[tuple[str, Path]]:
    """Choose `count` voices, and put their clips in a random order. None is used twice."""
    turns = [
        (speaker, clip)
        for speaker in chance.sample(sorted(voices), count)
        for clip in chance.sample(voices[speaker], min(clips_each, len(voices[speaker])))
    ]
    chance.shuffle(turns)
    return turns


def write(path: Path, turns: Iterable[tuple[str, Path]], chance: Random) -> list[Said]:
    said, at = [], 0
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        for speaker, clip in turns:
            samples = np.pad(decoded(clip), (0, to_samples(chance.uniform(*PAUSE_SECONDS))))
            file.writeframes(samples.tobytes())
            said.append(Said(at / SAMPLE_RATE, (at + len(samples)) / SAMPLE_RATE, speaker))
            at += len(samples)
    return said


def lasting(
    seconds: float, turns: list[tuple[str, Path]], chance: Random
) -> Iterator[tuple[str, Path]]:
    """Repeat the turns, in a new order each time."""
    while seconds > 0:
        for speaker, clip in chance.sample(turns, len(turns)):
            seconds -= len(decoded(clip)) / SAMPLE_RATE
            yield speaker, clip


@cache
def decoded(clip: Path) -> Pcm:
    resampler = av.AudioResampler("s16", "mono", SAMPLE_RATE)
    with av.open(str(clip)) as file:
        frames = [each for frame in file.decode(audio=0) for each in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])
