"""Makes recordings for tests from the bundled sample, with PyAV alone."""

import wave
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from stenofarm.audio.pcm import Pcm
from stenofarm.speech.sample import SAMPLE_PATH, SAMPLE_PAUSES, SAMPLE_TEXT
from stenofarm.text.unicode import normalise_word
from stenofarm.timebase import SAMPLE_RATE, to_samples

# The container and codec that go with each suffix.
ENCODINGS = {
    ".wav": ("wav", "pcm_s16le"),
    ".flac": ("flac", "flac"),
    ".mp3": ("mp3", "libmp3lame"),
    ".aac": ("adts", "aac"),
    ".m4a": ("ipod", "aac"),
    ".mp4": ("mp4", "aac"),
    ".ts": ("mpegts", "mp2"),
    ".mkv": ("matroska", "flac"),
    ".ogg": ("ogg", "libopus"),
    ".webm": ("webm", "libopus"),
}
_VIDEO_RATE = 5
_VIDEO_SIDE = 32
_MP3_FRAME = 576


def plain_words(text: str) -> list[str]:
    """Return the words without case or punctuation."""
    return [normalise_word(word) for word in text.split() if normalise_word(word)]


def stems(text: str) -> list[str]:
    """Return the plain words less a final "ed", which whisper-tiny may miss out of context."""
    return [word.removesuffix("ed") for word in plain_words(text)]


SAMPLE_WORDS = plain_words(SAMPLE_TEXT)


def speech(times: int = 1, *, pause: float = 0.7) -> Pcm:
    """The sample (9 s), said `times` times with `pause` seconds between."""
    with wave.open(str(SAMPLE_PATH)) as file:
        once = np.frombuffer(file.readframes(file.getnframes()), np.int16)
    return join(once, *[silence(pause), once] * (times - 1))


def sentences() -> list[tuple[Pcm, list[str]]]:
    """Each of the sample's three sentences, and its `stems`."""
    sounds = np.split(speech(), [*map(to_samples, SAMPLE_PAUSES)])
    return list(zip(sounds, map(stems, SAMPLE_TEXT.split(". ")), strict=True))


def breathless_speech(times: int) -> Pcm:
    """The sample said `times` times with its pauses taken out, so that no cut is a good one."""
    once = speech()
    frames = once[: len(once) // 160 * 160].reshape(-1, 160)
    is_loud = np.abs(frames).max(axis=1) > 1000
    near_loud = np.convolve(is_loud, np.ones(5), "same") > 0
    return np.tile(frames[near_loud].ravel(), times)


def silence(seconds: float) -> Pcm:
    return np.zeros(to_samples(seconds), np.int16)


def noise(seconds: float, *, level: float = 300) -> Pcm:
    return np.random.default_rng(0).normal(0, level, to_samples(seconds)).astype(np.int16)


def join(*parts: Pcm) -> Pcm:
    return np.concatenate(parts)


def write_audio(
    path: Path,
    samples: Pcm,
    *,
    rate: int = SAMPLE_RATE,
    layout: str = "mono",
    codec: str | None = None,
) -> Path:
    """Encode `samples` as the suffix of `path` says."""
    container_format, usual_codec = ENCODINGS[path.suffix]
    with av.open(path, "w", container_format) as container:
        track = container.add_stream(codec or usual_codec, rate=rate, layout=layout)
        container.mux(audio_packets(track, samples, 0))
    return path


def write_video(
    path: Path, samples: Pcm | None, *, audio_start: float = 0, lost: tuple[float, float] = (0, 0)
) -> Path:
    """Write a blank video (.mp4, .mkv or .ts), with no audio track if `samples` is None.

    The audio starts `audio_start` seconds in, and its packets within `lost` are left out.
    """
    container_format, codec = ENCODINGS[path.suffix]
    seconds = 1 if samples is None else audio_start + len(samples) / SAMPLE_RATE
    with av.open(path, "w", container_format) as container:
        video = container.add_stream("mpeg4", rate=_VIDEO_RATE)
        video.width = video.height = _VIDEO_SIDE
        track = None if samples is None else container.add_stream(codec, SAMPLE_RATE, layout="mono")
        blank = np.zeros((_VIDEO_SIDE, _VIDEO_SIDE, 3), np.uint8)
        packets = []
        for index in range(int(seconds * _VIDEO_RATE)):
            picture = av.VideoFrame.from_ndarray(blank, format="rgb24")
            picture.pts = index
            packets += video.encode(picture)
        packets += video.encode(None)
        if track is not None:
            packets += [
                packet
                for packet in audio_packets(track, samples, to_samples(audio_start))
                if packet.size and not lost[0] <= packet.pts * packet.time_base < lost[1]
            ]
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def set_declared_duration(path: Path, seconds: int) -> Path:
    """Make the header of a .flac, or of a 16 kHz .mp3, state a length. Zero states none."""
    data = bytearray(path.read_bytes())
    if path.suffix == ".flac":
        # STREAMINFO packs the rate into the top 20 of these bits, and the samples into the last 36.
        packed = int.from_bytes(data[18:26])
        data[18:26] = (packed >> 36 << 36 | seconds * (packed >> 44)).to_bytes(8)
    else:
        count_at = data.index(b"Info") + 8
        data[count_at : count_at + 4] = (to_samples(seconds) // _MP3_FRAME).to_bytes(4)
    path.write_bytes(data)
    return path


def audio_packets(track, samples: Pcm, start: int) -> list[av.Packet]:
    packets = []
    for offset in range(0, len(samples), SAMPLE_RATE):
        block = np.ascontiguousarray(samples[None, offset : offset + SAMPLE_RATE])
        frame = av.AudioFrame.from_ndarray(block, format="s16", layout="mono")
        frame.sample_rate = SAMPLE_RATE
        frame.time_base = Fraction(1, SAMPLE_RATE)
        frame.pts = start + offset
        packets += track.encode(frame)
    return packets + track.encode(None)
