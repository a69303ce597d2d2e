"""The length limit, against headers and timestamps that mislead."""

import io
import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from stenofarm.audio import recording as recording_module
from stenofarm.audio.decode import duration
from stenofarm.audio.decode.io import SharedFile
from stenofarm.audio.recording import Recording
from stenofarm.errors import FarmError
from stenofarm.timebase import SAMPLE_RATE, to_samples
from tests.support import media

HOUR = 3600
LIMIT = to_samples(30 * HOUR)


def write_repeated(path, samples, starts, *, live=False, options=None):
    """Encode `samples` once, and write one packet from their middle at each of `starts`."""
    container_format, codec = media.ENCODINGS[path.suffix]
    with av.open(path, "w", container_format, options={"live": "1"} if live else {}) as container:
        track = container.add_stream(codec, SAMPLE_RATE, options, layout="mono")
        packets = [packet for packet in media.audio_packets(track, samples, 0) if packet.size]
        model = packets[len(packets) // 2]
        for start in starts:
            packet = av.Packet(bytes(model))
            packet.stream, packet.time_base = track, model.time_base
            packet.pts = packet.dts = int(Fraction(start) / model.time_base)
            packet.duration = model.duration
            container.mux(packet)
    return path


def write_slow_flac(path, samples):
    """Write a FLAC at 1 Hz, so that days are quick to write."""
    with av.open(path, "w", "flac") as container:
        track = container.add_stream("flac", 1, {"frame_size": "16"}, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], format="s16", layout="mono")
        frame.sample_rate, frame.pts = 1, 0
        container.mux(track.encode(frame) + track.encode(None))
    return path


def decoded_before_refusal(path, max_length=LIMIT):
    with Recording(path, max_length) as recording, pytest.raises(FarmError) as raised:
        list(recording.chunks())
    assert raised.value.code == "too_long"
    return recording.length


def length_of(path, max_length):
    with Recording(path, max_length) as recording:
        assert list(recording.chunks())
    return recording.length


@pytest.mark.parametrize("level", [0, 8000], ids=["silence", "tone"])
@pytest.mark.parametrize("claim", [48 * HOUR, 0, 10, 29 * HOUR])
def test_days_in_a_small_file_are_refused_within_minutes_of_audio(tmp_path, claim, level):
    samples = (np.sin(np.arange(48 * HOUR)) * level).astype(np.int16)
    path = media.set_declared_duration(write_slow_flac(tmp_path / "a.flac", samples), claim)
    assert decoded_before_refusal(path) < to_samples(310)


@pytest.mark.parametrize(
    ("name", "live"), [("a.mkv", False), ("a.mkv", True), ("a.m4a", False), ("a.webm", True)]
)
def test_gaps_that_add_up_to_days_are_refused_as_quickly(tmp_path, name, live):
    starts = range(0, 72 * HOUR, HOUR // 2)
    path = write_repeated(tmp_path / name, media.noise(1), starts, live=live)
    assert decoded_before_refusal(path) < to_samples(310)


@pytest.mark.parametrize("name", ["a.ogg", "a.webm", "a.m4a"])
def test_a_file_with_stored_timestamps_is_measured_by_seeking(tmp_path, monkeypatch, name):
    path = write_repeated(tmp_path / name, media.noise(1), range(0, 3 * HOUR, 2))
    assert not duration.exceeds_duration(
        SharedFile(io.BytesIO(path.read_bytes())), LIMIT, lambda: None
    )
    monkeypatch.setattr(duration, "_positions_by_demuxing", lambda *_: pytest.fail("read through"))
    assert decoded_before_refusal(path, to_samples(2 * HOUR)) < to_samples(3)


def test_an_ordinary_bit_rate_under_a_header_that_understates_is_refused_early(tmp_path):
    path = media.write_audio(tmp_path / "a.mp3", media.silence(60), rate=8000)
    path.write_bytes(path.read_bytes() * 40)
    assert decoded_before_refusal(path, to_samples(HOUR / 2)) < to_samples(310)


def test_sound_that_the_timestamps_leave_no_room_for_counts_too(tmp_path):
    starts = [Fraction(index, 100) for index in range(100)]
    options = {"frame_size": "64000"}
    path = write_repeated(tmp_path / "a.mkv", media.silence(12), starts, options=options)
    assert decoded_before_refusal(path, to_samples(60)) < to_samples(10)


def test_a_streamed_wav_is_not_refused_for_its_header(tmp_path):
    data = bytearray(media.write_audio(tmp_path / "a.wav", media.speech()).read_bytes())
    for size_at in (4, data.index(b"data") + 4):
        struct.pack_into("<I", data, size_at, 0xFFFFFFFF)
    assert length_of(io.BytesIO(data), LIMIT) == len(media.speech())


@pytest.mark.parametrize("name", ["a.flac", "a.mp3"])
def test_a_short_recording_that_claims_days_is_read_whole(tmp_path, name):
    path = media.set_declared_duration(
        media.write_audio(tmp_path / name, media.speech(2)), 48 * HOUR
    )
    with Recording(path) as recording:
        assert recording.estimated_length > LIMIT
        expected = [chunk.samples.tobytes() for chunk in recording.chunks()]
    with Recording(path, LIMIT) as recording:
        assert [chunk.samples.tobytes() for chunk in recording.chunks()] == expected
    assert recording.length == pytest.approx(len(media.speech(2)), abs=to_samples(0.1))


@pytest.mark.parametrize("name", ["a.mkv", "a.m4a"])
def test_a_clock_that_is_set_days_ahead_adds_no_length(tmp_path, name):
    path = write_repeated(tmp_path / name, media.noise(1), [0, 1, 32 * HOUR, 32 * HOUR + 1])
    with Recording(path, LIMIT) as recording:
        assert recording.estimated_length > LIMIT
        list(recording.chunks())
    assert recording.length < to_samples(3)


def test_a_bare_stream_is_not_overrated_after_a_change_of_rate(tmp_path):
    slow = media.write_audio(tmp_path / "a.aac", media.silence(40), rate=8000).read_bytes()
    fast = media.write_audio(tmp_path / "b.aac", media.silence(10), rate=48000).read_bytes()
    with Recording(io.BytesIO(slow + fast * 30), to_samples(400)) as recording:
        assert recording.estimated_length > to_samples(400)
        list(recording.chunks())
    assert recording.length == pytest.approx(to_samples(340), rel=0.01)


def test_the_limit_is_exact(tmp_path):
    path = media.write_audio(tmp_path / "a.wav", media.speech())
    assert length_of(path, len(media.speech())) == len(media.speech())
    decoded_before_refusal(path, len(media.speech()) - 1)


def test_an_honest_recording_is_read_only_once_even_if_it_states_no_length(tmp_path, monkeypatch):
    monkeypatch.setattr(recording_module, "exceeds_duration", lambda *_: pytest.fail("scanned"))
    path = media.set_declared_duration(media.write_audio(tmp_path / "a.flac", media.speech(40)), 0)
    assert length_of(path, LIMIT) == len(media.speech(40))


def test_progress_can_abort_the_check_of_a_length(tmp_path):
    calls = []

    def abort_later(length):
        calls.append(length)
        if len(calls) == 10:
            raise InterruptedError

    path = write_slow_flac(tmp_path / "a.flac", np.zeros(48 * HOUR, np.int16))
    with Recording(path, LIMIT) as recording, pytest.raises(InterruptedError):
        list(recording.chunks(abort_later))
    assert len(set(calls)) == 1
