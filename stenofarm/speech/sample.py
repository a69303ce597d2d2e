"""A few seconds of speech whose words are known, for the demo, self-checks and tests.

Synthesised by Piper with the public-domain voice `en_US-ljspeech-medium`, with half a second
between sentences, and stored as 16 kHz mono PCM.
"""

from pathlib import Path

SAMPLE_PATH = Path(__file__).with_name("sample.wav")
SAMPLE_TEXT = (
    "The morning train was late again today. "
    "We walked along the river and talked about the weather. "
    "Please call your mother when you get home."
)
