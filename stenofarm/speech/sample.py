"""A few seconds of speech whose words are known, for the demo, self-checks and tests.

Synthesised by Piper with the public-domain voice `en_US-ljspeech-medium`, with half a second
between sentences, and stored as 16 kHz mono PCM.
"""

import wave
from pathlib import Path

import numpy as np

from stenofarm.audio.pcm import to_floats
from stenofarm.speech.backend import Floats

SAMPLE_PATH = Path(__file__).with_name("sample.wav")
SAMPLE_TEXT = (
    "The morning train was late again today. "
    "We walked along the river and talked about the weather. "
    "Please call your mother when you get home."
)
# Each word's start and end in seconds, model-labelled by whisper-small.
SAMPLE_TIMES = (
    *((0.29, 0.42), (0.42, 0.72), (0.72, 1.16), (1.16, 1.28), (1.28, 1.60)),
    *((1.60, 1.86), (1.86, 2.53), (3.02, 3.18), (3.18, 3.58), (3.58, 3.88)),
    *((3.88, 4.04), (4.04, 4.63), (4.73, 4.86), (4.86, 5.24), (5.24, 5.42)),
    *((5.42, 5.60), (5.60, 5.98), (6.53, 6.86), (6.86, 7.20), (7.20, 7.32)),
    *((7.32, 7.72), (7.72, 7.88), (7.88, 8.02), (8.02, 8.24), (8.24, 8.60)),
)
# A moment between each two sentences.
SAMPLE_PAUSES = (2.75, 6.25)


def read_sample() -> Floats:
    with wave.open(str(SAMPLE_PATH)) as file:
        return to_floats(np.frombuffer(file.readframes(file.getnframes()), np.int16))
