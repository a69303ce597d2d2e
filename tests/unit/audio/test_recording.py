"""The whole pipeline, from a file to chunks."""

import random
import re
import wave
from itertools import pairwise

import numpy as np
import pytest

from stenofarm.audio.decode import demux
from stenofarm.audio.recording import Recording
from stenofarm.errors import FarmError
from stenofarm.timebase import SAMPLE_RATE, Span, to_samples, to_seconds
from tests.support import media
from tests.support.audio_files import find_offset, read


def refusal(path):
    with pytest.raises(FarmError) as raised:
        Recording(path)
    assert path.parent.name not in raised.value.message
    return raised.value


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("a.wav", {}),
        ("a.wav", {"rate": 8000, "codec": "pcm_mulaw"}),
        ("a.flac", {"rate": 48000, "layout": "5.1"}),
        ("a.mp3", {"rate": 44100, "layout": "stereo"}),
        ("a.m4a", {"rate": 22050}),
        ("a.ogg", {"rate": 48000}),
        ("a.webm", {"rate": 48000}),
    ],
)
def test_every_encoding_keeps_the_original_times(tmp_path, name, encoding):
    original = media.join(media.silence(1), media.speech())
    path = media.write_audio(tmp_path / name, original, **encoding).rename(tmp_path / "upload.png")
    chunks, recording = read(path)
    assert find_offset(chunks, recording.length, media.speech()) == pytest.approx(1, abs=0.005)
    assert recording.length == pytest.approx(len(original), abs=to_samples(0.05))
    assert recording.estimated_length == pytest.approx(len(original), abs=to_samples(0.1))
    assert recording.damaged == []


@pytest.mark.parametrize("channels", [1, 2, 6, 16])
def test_channels_are_mixed_to_the_level_of_one(tmp_path, channels):
    tone = (np.sin(np.arange(48000 * 3) / 20) * 30000).astype(np.int16)
    with wave.open(str(tmp_path / "a.wav"), "w") as file:
        file.setparams((channels, 2, 48000, 0, "NONE", ""))
        file.writeframes(tone.repeat(channels).tobytes())
    [chunk], _ = read(tmp_path / "a.wav", vad=False)
    mixed = chunk.samples
    assert len(mixed) == to_samples(3)
    assert np.abs(mixed - tone[::3])[100:-100].max() < 30


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_sound_that_starts_after_the_picture_stays_late(tmp_path, name):
    chunks, recording = read(media.write_video(tmp_path / name, media.speech(), audio_start=4.1))
    assert find_offset(chunks, recording.length, media.speech()) == pytest.approx(4.1, abs=0.005)
    assert recording.damaged == []


def test_a_late_start_gives_the_model_the_same_samples(tmp_path):
    [chunk], _ = read(media.write_video(tmp_path / "a.mkv", media.speech(), audio_start=4.1))
    assert chunk.span.start == to_samples(4.1)
    assert np.array_equal(chunk.samples, media.speech())


@pytest.mark.parametrize("name", ["a.mkv", "a.ts"])
def test_lost_packets_are_reported_and_shift_nothing(tmp_path, name):
    chunks, recording = read(media.write_video(tmp_path / name, media.speech(), lost=(2, 4)))
    ending = media.speech()[to_samples(6) :]
    assert find_offset(chunks, recording.length, ending) == pytest.approx(6, abs=0.04)
    [gap] = recording.damaged
    assert (to_seconds(gap.start), to_seconds(gap.end)) == pytest.approx((2, 4), abs=0.3)


@pytest.mark.parametrize("name", ["a.flac", "a.m4a", "a.ogg"])
def test_decoding_goes_on_after_a_damaged_middle(tmp_path, name):
    path = media.write_audio(tmp_path / name, media.speech())
    data = bytearray(path.read_bytes())
    data[len(data) * 4 // 10 : len(data) // 2] = bytes(len(data) // 2 - len(data) * 4 // 10)
    path.write_bytes(data)
    chunks, recording = read(path)
    ending = media.speech()[to_samples(7) :]
    assert find_offset(chunks, recording.length, ending) == pytest.approx(7, abs=0.02)
    assert recording.damaged
    assert all(to_samples(2) < gap.start < gap.end < to_samples(7) for gap in recording.damaged)


def test_a_truncated_file_reports_its_missing_end(tmp_path):
    path = media.write_audio(tmp_path / "a.flac", media.speech())
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    chunks, recording = read(path)
    assert chunks
    assert recording.damaged[-1].end == recording.length == len(media.speech())


@pytest.mark.parametrize("suffix", [".mp3", ".aac", ".ts"])
def test_concatenated_files_are_decoded_through_a_change_of_rate(tmp_path, suffix):
    first = media.write_audio(tmp_path / f"a{suffix}", media.noise(3), rate=44100, layout="stereo")
    second = media.write_audio(tmp_path / f"b{suffix}", media.speech(), rate=32000)
    (tmp_path / "joined").write_bytes(first.read_bytes() + second.read_bytes())
    chunks, recording = read(tmp_path / "joined")
    assert find_offset(chunks, recording.length, media.speech()) == pytest.approx(3.05, abs=0.06)


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".m4a", ".ogg", ".webm", ".ts"])
def test_a_mangled_file_is_read_or_refused(tmp_path, suffix):
    path = media.write_audio(tmp_path / f"a{suffix}", media.speech()[: 2 * SAMPLE_RATE])
    intact = path.read_bytes()
    chance = random.Random(suffix)
    for _ in range(8):
        data = bytearray(intact[: chance.choice([len(intact), chance.randrange(1, len(intact))])])
        for _ in range(10):
            data[chance.randrange(min(len(data), chance.choice([200, len(data)])))] ^= 0xFF
        path.write_bytes(data)
        try:
            chunks, recording = read(path)
        except FarmError:
            assert refusal(path).code in ("not_media", "no_audio")
        else:
            assert all(chunk.span.end <= recording.length for chunk in chunks)


@pytest.mark.parametrize(
    ("content", "code", "cause"),
    [
        (b"", "empty_file", "empty"),
        (b"<html>Not found</html>", "not_media", "not audio or video"),
        (random.Random(1).randbytes(20_000), "not_media", "not audio or video"),
        (b"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\na.ts\n", "not_media", "playlist"),
        (b"ffconcat version 1.0\nfile a.wav\n", "not_media", "playlist"),
    ],
    ids=["empty", "page", "random", "hls", "concat"],
)
def test_what_is_not_a_recording_is_refused(tmp_path, content, code, cause):
    (tmp_path / "upload.mp3").write_bytes(content)
    error = refusal(tmp_path / "upload.mp3")
    assert error.code == code
    assert cause in error.message


def test_ffmpeg_opens_no_other_file_even_for_an_unrecognised_playlist(tmp_path, monkeypatch):
    monkeypatch.setattr(demux, "_PLAYLIST", re.compile(b"(?!)"))
    monkeypatch.chdir(tmp_path)
    media.write_audio(tmp_path / "a.wav", media.speech())
    (tmp_path / "upload").write_text("ffconcat version 1.0\nfile a.wav\n")
    assert "not audio or video" in refusal(tmp_path / "upload").message


def test_a_file_without_sound_is_refused(tmp_path):
    assert refusal(media.write_video(tmp_path / "a.mp4", None)).code == "no_audio"
    path = media.write_audio(tmp_path / "a.wav", media.speech())
    data = path.read_bytes()
    path.write_bytes(data[: data.index(b"data") + 8])
    assert refusal(path).code == "no_audio"


@pytest.mark.parametrize("samples", [media.silence(70), media.noise(20), media.silence(0.01)])
def test_no_speech_gives_no_chunks(tmp_path, samples):
    chunks, recording = read(media.write_audio(tmp_path / "a.wav", samples))
    assert chunks == []
    assert recording.length == len(samples)


def test_very_quiet_speech_is_found(tmp_path):
    chunks, _ = read(media.write_audio(tmp_path / "a.wav", media.speech() // 300))
    assert [chunk.span for chunk in chunks] == [Span(0, len(media.speech()))]


def test_cuts_fall_in_pauses_and_a_rerun_makes_the_same(tmp_path):
    original = media.speech(8)
    path = media.write_audio(tmp_path / "a.wav", original)
    chunks, _ = read(path)
    assert len(chunks) == 3
    assert np.array_equal(np.concatenate([chunk.samples for chunk in chunks]), original)
    for chunk in chunks[1:]:
        assert np.abs(original[chunk.span.start - 800 : chunk.span.start + 800]).max() < 500
    assert [chunk.span for chunk in read(path)[0]] == [chunk.span for chunk in chunks]


def test_speech_without_a_pause_gives_overlapping_chunks(tmp_path):
    chunks, _ = read(media.write_audio(tmp_path / "a.wav", media.breathless_speech(6)))
    assert len(chunks) > 1
    assert all(a.span.end - b.span.start > to_samples(3) for a, b in pairwise(chunks))


def test_progress_can_abort(tmp_path):
    def abort(_):
        raise InterruptedError

    with Recording(media.write_audio(tmp_path / "a.wav", media.silence(60))) as recording:
        with pytest.raises(InterruptedError):
            list(recording.chunks(abort))
        assert recording.length < to_samples(5)
