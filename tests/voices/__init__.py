"""A few seconds each of German and Spanish, synthesised by SVOX Pico, and made-up music."""

from pathlib import Path

import av
import numpy as np

from stenofarm.speech.sample import SAMPLE_TEXT
from stenofarm.timebase import SAMPLE_RATE, to_samples
from tests import media

TEXTS = {
    "de": "Guten Morgen, meine Damen und Herren. "
    "Heute ist das Wetter sehr schön, und wir gehen zusammen in die Stadt.",
    "es": "Buenos días a todos. "
    "Estamos muy contentos porque esta semana vamos a comer en la casa de mi familia.",
    "en": SAMPLE_TEXT,
}


def speech(language):
    if language == "en":
        return media.speech()
    resampler = av.AudioResampler("s16", "mono", SAMPLE_RATE)
    with av.open(Path(__file__).with_name(f"{language}.ogg")) as file:
        frames = [each for frame in file.decode() for each in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def music(seconds, seed=0):
    """A tune with vibrato over chords."""
    chance, time = np.random.default_rng(seed), np.arange(to_samples(0.5)) / SAMPLE_RATE

    def note(semitone):
        phase = 220 * 2 ** (semitone / 12) * (time + 0.0004 * np.sin(2 * np.pi * 6 * time))
        return sum(np.sin(2 * np.pi * n * phase) / n for n in range(1, 9)) * np.exp(-3 * time)

    bars = [
        note(chance.choice([0, 2, 4, 7, 9, 12])) + sum(note(root + n) for n in (0, 4, 7)) / 3
        for root in chance.choice([-12, -7, -5], int(seconds * 2))
    ]
    return (3000 * np.concatenate(bars)).astype(np.int16)


def share_heard(language, text):
    """Of the words that are said in `language`."""
    said, heard = media.plain_words(TEXTS[language]), media.plain_words(text)
    return sum(word in heard for word in said) / len(said)
