"""Card and phone numbers that are read in groups, with the time of every digit known."""

import json
import subprocess
import wave
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from random import Random

import numpy as np

from benchmarks.conversations import decoded
from benchmarks.corpus import TimedWord
from stenofarm.audio.pcm import Pcm
from stenofarm.timebase import SAMPLE_RATE, to_samples, to_seconds

DICTATIONS = 48
NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
GROUPINGS = ((4, 4, 4, 4), (3, 3, 4))
# Of the groups, as in the card number 4242 4242 4242 4242.
REPEATED_SHARE = 0.2
SYNTHETIC_VOICES = ("en-us", "en-gb", "en-us+f3")
SECONDS_BETWEEN_DIGITS = (0.02, 0.15)
SECONDS_BETWEEN_GROUPS = (0.3, 0.9)
SECONDS_AROUND = 0.5
NOISE_LEVEL = 15

# Each digit's takes.
Voice = dict[int, list[Pcm]]


@dataclass(frozen=True)
class Dictation:
    path: Path
    digits: str
    # The middle of each digit, in seconds.
    times: list[float]


def dictations(manifest: Path, count: int, scratch: Path) -> Iterator[Dictation]:
    """The manifest's speakers and eSpeak NG's voices take turns.

    Each line of the manifest has `audio`, `speaker`, and a digit's English name as its `text`.
    """
    voices = recorded_voices(manifest) | {
        name: _synthetic(name, scratch) for name in SYNTHETIC_VOICES
    }
    chance = Random(0)
    for index, voice in enumerate(islice(cycle(voices.values()), count)):
        yield _dictate(scratch / f"number-{index}.wav", voice, chance)


def digits_in_words(numbers: Sequence[Dictation], words: Sequence[list[TimedWord]]) -> float:
    """Return the share of digits whose middle lies inside one of their number's `words`."""
    inside = [
        any(start <= time <= end for _, start, end in written)
        for number, written in zip(numbers, words, strict=True)
        for time in number.times
    ]
    return sum(inside) / len(inside)


def recorded_voices(manifest: Path) -> dict[str, Voice]:
    voices: dict[str, Voice] = defaultdict(lambda: defaultdict(list))
    for entry in map(json.loads, manifest.read_bytes().splitlines()):
        take = decoded(manifest.parent / entry["audio"])
        voices[entry["speaker"]][NAMES.index(entry["text"])].append(trimmed(take))
    return voices


def _synthetic(name: str, scratch: Path) -> Voice:
    voice: Voice = {}
    for digit, word in enumerate(NAMES):
        path = scratch / f"{name}-{word}.wav"
        subprocess.run(["espeak-ng", "-v", name, "-w", str(path), word], check=True)
        voice[digit] = [trimmed(decoded(path))]
    return voice


def trimmed(take: Pcm) -> Pcm:
    loudness = np.abs(take.astype(np.int32))
    audible = np.flatnonzero(loudness > loudness.max() / 30)
    return take[audible[0] : audible[-1] + 1]


def _dictate(path: Path, voice: Voice, chance: Random) -> Dictation:
    pieces, digits, times = [np.zeros(to_samples(SECONDS_AROUND), np.int16)], "", []
    group: list[int] = []
    for size in chance.choice(GROUPINGS):
        if len(group) != size or chance.random() > REPEATED_SHARE:
            group = [chance.randrange(10) for _ in range(size)]
        for place, digit in enumerate(group, 1):
            take = chance.choice(voice[digit])
            digits += str(digit)
            times.append(to_seconds(sum(map(len, pieces)) + len(take) // 2))
            pause = SECONDS_BETWEEN_GROUPS if place == size else SECONDS_BETWEEN_DIGITS
            pieces.append(np.pad(take, (0, to_samples(chance.uniform(*pause)))))
    samples = np.concatenate(pieces)
    noise = np.random.default_rng(chance.getrandbits(32)).normal(0, NOISE_LEVEL, len(samples))
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((samples + noise).clip(-32768, 32767).astype(np.int16).tobytes())
    return Dictation(path, digits, times)
