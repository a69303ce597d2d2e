"""Conversations whose speakers are known: real ones, and ones made of single speakers' clips."""

import json
import wave
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from random import Random
from typing import NamedTuple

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


class Utterance(NamedTuple):
    speaker: str
    text: str


def read_conversations(manifest: Path) -> dict[Path, list[Utterance]]:
    """Return each real recording's utterances, in order.

    Each line has `audio`, a path relative to the manifest, and either `turns` of [speaker, text] or
    `segments` of [start, end, speaker, text].
    """
    return {
        manifest.parent / entry["audio"]: [
            Utterance(*row[-2:]) for row in entry.get("segments") or entry["turns"]
        ]
        for entry in map(json.loads, manifest.read_bytes().splitlines())
    }


def mixed_to_mono(recording: Path, folder: Path) -> Path:
    """Return a mono recording itself, or else the average of its channels, written in `folder`."""
    with av.open(str(recording)) as file:
        stream, resampler = file.streams.audio[0], av.AudioResampler("s16p")
        if stream.channels == 1:
            return recording
        with wave.open(str(path := folder / f"{recording.stem}.wav"), "wb") as mono:
            mono.setparams((1, 2, stream.rate, 0, "NONE", ""))
            for frame in (each for raw in file.decode(stream) for each in resampler.resample(raw)):
                mono.writeframes(frame.to_ndarray().mean(axis=0).round().astype("<i2").tobytes())
    return path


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
