"""Writes files of any container, codec and channels into memory, and reads them back."""

import io
from fractions import Fraction
from functools import cache

import av
import numpy as np

from stenofarm.audio.pcm import to_floats
from stenofarm.audio.recording import ReadingOptions, Recording
from stenofarm.timebase import SAMPLE_RATE, to_samples, to_seconds
from tests.support import media

SPEECH = to_floats(media.speech())
# Another voice: slower, deeper, and starting with other words.
OTHER = np.interp(np.arange(0, len(SPEECH), 0.85), np.arange(len(SPEECH)), np.roll(SPEECH, 70_000))
_FAST_OPTIONS = {"aac": {"aac_coder": "fast"}, "libopus": {"compression_level": "0"}}
# These encoders have no bit rate of their own.
_BIT_RATES = {"wmav1": {"b": "64000"}, "wmav2": {"b": "64000"}}


def encoded(sound, container="wav", codec="pcm_s16le", rate=SAMPLE_RATE, *, start=0, **muxing):
    """Encode floats at 16 kHz: one channel, or a row for each. `keep` may filter the packets."""
    keep = muxing.pop("keep", lambda seconds: True)
    file = io.BytesIO()
    with av.open(file, "w", container, options=muxing) as output:
        packets = track_packets(output, sound, codec, rate, start)
        output.mux([each for each in packets if keep(each.pts * each.time_base)])
    return file.getvalue()


def track_packets(output, sound, codec, rate=SAMPLE_RATE, start=0):
    sound = np.atleast_2d(sound).astype(np.float32)
    layout = av.AudioLayout(f"{len(sound)}c").name
    options = {"strict": "experimental", **(_FAST_OPTIONS | _BIT_RATES).get(codec, {})}
    track = output.add_stream(codec, rate, options, layout=layout)
    frame = av.AudioFrame.from_ndarray(sound.T.reshape(1, -1).copy(), format="flt", layout=layout)
    frame.sample_rate, frame.time_base = SAMPLE_RATE, Fraction(1, SAMPLE_RATE)
    frame.pts = to_samples(start)
    return track.encode(frame) + track.encode(None)


def with_tracks(sounds, container="matroska", codec="flac", rate=SAMPLE_RATE, marks=None):
    """Return a file with a track for each sound. `marks` has a track's `start`, flag or tags."""
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        packets = []
        if container == "mxf":
            packets += _video_packets(
                output, max(np.shape(sound)[-1] for sound in sounds) / SAMPLE_RATE
            )
        for number, sound in enumerate(sounds):
            tags = dict((marks or {}).get(number, {}))
            packets += track_packets(output, sound, codec, rate, tags.pop("start", 0))
            if flag := tags.pop("flag", None):
                output.streams.audio[number].disposition = av.stream.Disposition[flag]
            output.streams.audio[number].metadata.update(tags)
        output.mux(sorted(packets, key=lambda packet: packet.pts * packet.time_base))
    return file.getvalue()


def _video_packets(output, seconds):
    video = output.add_stream("mpeg2video", rate=25, width=32, height=32)
    frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), format="rgb24")
    packets = []
    for index in range(int(seconds * 25)):
        frame.pts = index
        packets += video.encode(frame)
    return packets + video.encode(None)


@cache
def speech_as(container, codec, rate=SAMPLE_RATE, **muxing):
    return encoded([SPEECH] * (2 if codec == "vorbis" else 1), container, codec, rate, **muxing)


def read(source, **options):
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    with Recording(file, None, ReadingOptions(**options)) as recording:
        return list(recording.chunks()), recording


def reassemble(chunks, length, channel=None):
    """Return what the model gets of a channel, with silence where it gets nothing."""
    audio = np.zeros(length, np.float32)
    for chunk in chunks:
        if chunk.channel == channel:
            audio[chunk.span.start : chunk.span.end] = to_floats(chunk.samples)
    return audio


def find_offset(chunks, length, wanted):
    """Return the seconds at which the audio best matches `wanted`, by cross-correlation."""
    size = 1 << (length + len(wanted)).bit_length()
    spectra = np.fft.rfft(reassemble(chunks, length), size), np.fft.rfft(wanted, size)
    return to_seconds(int(np.fft.irfft(spectra[0] * spectra[1].conj()).argmax()))


def correlation(one, other):
    """Return the correlation of two sounds, whatever their level and polarity."""
    length = min(len(one), len(other))
    one, other = one[:length], other[:length]
    return abs(one @ other) / (np.linalg.norm(one) * np.linalg.norm(other) + 1e-20)


def between(sound, start, end):
    return sound[..., to_samples(start) : to_samples(end)]


def placed(sound, start, seconds):
    """Return `seconds` of silence with `sound` from `start`."""
    before = to_samples(start)
    return np.pad(sound, (before, to_samples(seconds)))[: to_samples(seconds)]


def white_noise(length, level, seed=0):
    return np.random.default_rng(seed).normal(0, level, length).astype(np.float32)


def reverberate(sound):
    response = white_noise(4000, 0.02) * 10 ** (-3 * np.arange(4000) / 4000) * 3
    response[:50], response[50] = 0, 0.7
    spectrum = np.fft.rfft(sound, 2**19) * np.fft.rfft(response, 2**19)
    return np.fft.irfft(spectrum)[: len(sound)]


def warning_codes(recording):
    return [notice.code for notice in recording.notices]


def encode_with_long_silence(sound, container, codec, rate, seconds):
    """Return a file with `sound` at either end, and when the second starts.

    One packet of silence is repeated between them, which saves encoding it.
    """
    file = io.BytesIO()
    pause = np.zeros(to_samples(2))
    with av.open(file, "w", container) as output:
        packets = track_packets(output, np.concatenate([sound, pause, sound]), codec, rate)
        second_at = (len(sound) + len(pause)) / SAMPLE_RATE
        middle = next(i for i, p in enumerate(packets) if p.pts * p.time_base > second_at - 1)
        silent = packets[middle]
        data, first, ticks, tick = bytes(silent), silent.pts, silent.duration, silent.time_base
        added = range(first, first + int(seconds / tick) // ticks * ticks, ticks)
        for packet in packets[middle:]:
            packet.pts = packet.dts = packet.pts + len(added) * ticks
        output.mux(packets[:middle])
        for pts in added:
            packet = av.Packet(data)
            packet.stream, packet.time_base, packet.duration = silent.stream, tick, ticks
            packet.pts = packet.dts = pts
            output.mux_one(packet)
        output.mux(packets[middle:])
    return file.getvalue(), second_at + float(len(added) * ticks * tick)
