"""A card number to plant in a recording, and a search for it in text, JSON and audio."""

import io
import json
import re
from collections import defaultdict
from contextlib import suppress
from functools import cache

import av
import numpy as np
from botocore.exceptions import ClientError

from stenofarm.timebase import SAMPLE_RATE, to_samples
from stenofarm.transcript.passages import decode_words
from tests import voices
from tests.support import media

GROUPS = ("7319", "5276", "3925", "5276")
NUMBER = " ".join(GROUPS)

_DIGIT_NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
_SPOKEN_DIGIT = re.compile(rf"\b({'|'.join(_DIGIT_NAMES)})\b", re.IGNORECASE)
_DIGITS = "".join(GROUPS)
_SEPARATORS = r"[\s,.-]*"
# Any eight of its digits in a row, or one group that is no part of an id, a time or a process id.
_WRITTEN = re.compile(
    "|".join(_SEPARATORS.join(_DIGITS[at : at + 8]) for at in range(len(_DIGITS) - 7))
    + r"|(?<![^\s\"'>])(?<!pid )"
    + f"({'|'.join(map(_SEPARATORS.join, GROUPS))})"
    + r"(?![\w:]|\.\d)"
)
_AUDIO_SIGNATURES = (b"RIFF", b"fLaC", b"ID3")
# Other speech in the same voice reaches 0.4, and the number as an MP3 over 0.9.
_SAME_SOUND = 0.7
_PROBE_SAMPLES = to_samples(0.4)


def call():
    """Return 20 s of synthetic speech: the number, and then the bundled sample."""
    dictated, _ = voices.dictation("The number is", *GROUPS, pause=0.4)
    return media.join(dictated, media.silence(1), media.speech())


@cache
def reveals(content: bytes) -> bool:
    """Return whether any part of the number is written or can be heard in `content`."""
    try:
        text = content.decode()
    except UnicodeDecodeError:
        return _is_written(content.decode("latin-1")) or _is_audible(_samples(content))
    return any(map(_is_written, _texts(text)))


def search_objects(farm, keys):
    """Return those of the objects that reveal it."""
    found = []
    for key in keys:
        # A cleanup task may have deleted it since it was listed.
        with suppress(ClientError):
            found += [key] if reveals(farm.inside.storage.get(key)) else []
    return found


def search_rows(farm):
    """Return the rows that reveal it, of every table."""
    tables = farm.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    rows = (farm.sql(f"SELECT to_json(t)::text FROM {name} t") for (name,) in tables)
    plain = [row for table in rows for (row,) in table]
    # The search index has its words compressed.
    for job_id, words in farm.sql("SELECT job_id, words FROM passages"):
        plain.append(f"passage of {job_id}: {''.join(w.text for w in decode_words(words))}")
    return [row for row in plain if any(map(_is_written, _texts(row)))]


def read_logs(farm):
    return [
        line
        for log in (farm.data / "logs").iterdir()
        for line in log.read_text(errors="replace").splitlines()
    ]


def _texts(text):
    """Yield the text or, of JSON, the strings of each field joined: words, say, or tokens."""
    try:
        value = json.loads(text)
    except ValueError:
        yield text
        return
    by_path = defaultdict(list)
    for path, string in _strings(value, ()):
        by_path[path].append(string)
    for strings in by_path.values():
        yield from ("".join(strings), " ".join(strings))


def _strings(value, path):
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _strings(each, (*path, name))
    elif isinstance(value, list):
        for each in value:
            yield from _strings(each, path)
    elif isinstance(value, str) or (isinstance(value, int) and value >= 10**7):
        # A shorter integer is a size, a time or a token's id.
        yield path, str(value)


def _is_written(text):
    in_digits = _SPOKEN_DIGIT.sub(lambda name: str(_DIGIT_NAMES.index(name[0].lower())), text)
    return bool(_WRITTEN.search(in_digits))


def _samples(content):
    """Decode a recording. Anything else is taken for bare PCM, as a chunk or a WAV's part is."""
    if not content.startswith(_AUDIO_SIGNATURES):
        return np.frombuffer(content, np.int16, len(content) // 2)
    resampler = av.AudioResampler("s16", "mono", SAMPLE_RATE)
    with av.open(io.BytesIO(content)) as file:
        frames = [each for frame in file.decode(audio=0) for each in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def _is_audible(samples):
    """Look for each piece of the dictation by normalised cross-correlation, which ignores gain."""
    if len(samples) < _PROBE_SAMPLES:
        return False
    sound, size = samples.astype(np.float64), 1 << len(samples).bit_length()
    energy = np.cumsum(np.r_[0, sound**2])
    norms = np.sqrt(np.maximum(energy[_PROBE_SAMPLES:] - energy[:-_PROBE_SAMPLES], _PROBE_SAMPLES))
    spectrum = np.fft.rfft(sound, size)
    matches = (np.fft.irfft(spectrum * each)[: len(norms)] / norms for each in _probes(size))
    return any(match.max() > _SAME_SOUND for match in matches)


@cache
def _probes(size):
    """Return the conjugate spectra of the start and the end of each group."""
    dictated, spans = voices.dictation(*dict.fromkeys(GROUPS), pause=0)
    starts = [at for span in spans for at in (span.start, span.end - _PROBE_SAMPLES)]
    pieces = [dictated[at : at + _PROBE_SAMPLES].astype(np.float64) for at in starts]
    return [np.fft.rfft(piece / np.linalg.norm(piece), size).conj() for piece in pieces]
