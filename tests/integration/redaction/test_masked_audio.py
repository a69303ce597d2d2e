"""The masked copy of a recording: what it hides, what it keeps, and the files that it comes in."""

import io
import struct
import tracemalloc
from functools import cache

import av
import numpy as np
import pytest

from stenofarm.audio.channels.crosstalk import CROSSTALK_BLOCK
from stenofarm.audio.decode.demux import RawAudio
from stenofarm.audio.encoding import encode
from stenofarm.audio.pcm import to_pcm
from stenofarm.audio.recording import ReadingOptions, Recording
from stenofarm.diarization.networks import SEGMENTATION, OnnxSegmentation, locate
from stenofarm.redaction.audio import mask_recording
from stenofarm.redaction.keypad import KeypadDetector
from stenofarm.timebase import SAMPLE_RATE, Span, to_samples
from tests.support.audio_files import (
    OTHER,
    SPEECH,
    between,
    correlation,
    encoded,
    placed,
    read,
    reassemble,
    white_noise,
    with_tracks,
)

ALL_TRANSCRIBED = {None: [Span(0, 2**40)]}


def span(start, end):
    return Span(to_samples(start), to_samples(end))


@cache
def segment():
    return OnnxSegmentation(locate(SEGMENTATION, None)).segment


def masked_file(content, masks=(), words=ALL_TRANSCRIBED, sound="silence", format="wav", **options):
    with Recording(io.BytesIO(content), None, ReadingOptions(**options)) as recording:
        return b"".join(mask_recording(recording, masks, words, sound, format, segment(), int))


def decoded(content):
    resampler = av.AudioResampler("flt")
    with av.open(io.BytesIO(content)) as file:
        frames = [each for raw in file.decode(audio=0) for each in resampler.resample(raw)]
    return (
        np.hstack([each.to_ndarray() for each in frames])
        .reshape(-1, frames[0].layout.nb_channels)
        .T
    )


def masked(content, *arguments, **options):
    return decoded(masked_file(content, *arguments, **options))


def tones(*frequencies, seconds=0.04):
    times = np.arange(to_samples(seconds)) / SAMPLE_RATE
    return 0.1 * np.sin(2 * np.pi * np.outer(frequencies, times)).sum(axis=0)


def keys_found(sound):
    detector = KeypadDetector()
    detector.add(sound.astype(np.float32))
    return list(detector.finish())


@pytest.mark.parametrize("sound", ["beep", "silence"])
def test_a_mask_holds_nothing_of_any_channel_and_the_rest_is_unchanged(sound):
    one, other = (
        np.stack([white_noise(to_samples(8), 0.1, s + c) for c in (0, 1)]) for s in (0, 2)
    )
    # It lies across two blocks.
    copy, other_copy = (masked(encoded(each), [span(5, 7)], sound=sound) for each in (one, other))
    assert np.array_equal(between(copy, 5, 7), between(other_copy, 5, 7))
    assert np.abs(between(copy, 5, 7)).max() == pytest.approx(0.05 * (sound == "beep"), abs=1e-3)
    for start, end in (0, 4.99), (7.01, 8):
        assert np.allclose(between(copy, start, end), between(one, start, end), atol=1e-4)


def test_a_mask_does_not_click():
    hum = 5 * tones(100, seconds=1)
    copy = masked(encoded(hum), [span(0.3025, 0.6025)], sound="beep")
    assert np.abs(np.diff(copy)).max() < 1.2 * np.abs(np.diff(hum)).max()


@pytest.mark.parametrize("format", ["flac", "mp3", "wav"])
@pytest.mark.parametrize("length", [700, 576 * 40, 576 * 40 + 1, 100_000])
def test_each_format_keeps_the_length_and_times(format, length):
    sound = np.stack([SPEECH[:length], OTHER[:length]])
    words = dict.fromkeys((0, 1), ALL_TRANSCRIBED[None])
    content = masked_file(encoded(sound), words=words, format=format)
    copy = decoded(content)
    assert copy.shape == sound.shape
    assert np.abs(copy - sound).mean() < 0.1 * np.abs(sound).mean() + 1e-3
    with av.open(io.BytesIO(content)) as file:
        assert file.duration / av.time_base == pytest.approx(length / SAMPLE_RATE, abs=1e-3)


@pytest.mark.parametrize("format", ["flac", "mp3", "wav"])
def test_each_format_seeks(format):
    content = masked_file(encoded(np.tile(SPEECH, 2)), format=format)
    with av.open(io.BytesIO(content)) as file:
        file.seek(12 * av.time_base)
        assert next(file.decode(audio=0)).time == pytest.approx(12, abs=0.15)


@pytest.mark.parametrize(("format", "kept"), [("flac", 8), ("mp3", 2), ("wav", 9)])
def test_channels_that_a_format_cannot_hold_are_mixed_in(format, kept):
    sound = np.zeros((9, to_samples(2)), np.float32)
    sound[8] = between(SPEECH, 0, 2)
    copy = decoded(b"".join(encode([sound], format, *sound.shape)))
    assert len(copy) == kept
    assert correlation(copy[8 % kept], sound[8]) > 0.99


def test_a_wav_of_over_four_gibibytes_states_its_length():
    length = to_samples(20 * 3600)
    content = b"".join(encode([np.zeros((2, 1000), np.float32)], "wav", 2, length))
    assert content[:4] == b"RF64"
    assert struct.unpack_from("<QQ", content, 28) == (4 * length, length)
    assert decoded(content).shape == (2, 1000)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda: encoded(SPEECH, "matroska", "flac", start=7), {}),
        (lambda: encoded(SPEECH, "matroska", "flac", keep=lambda at: not 2 < at < 4), {}),
        (lambda: encoded(SPEECH, "mp3", "libmp3lame", 44_100), {}),
        (lambda: encoded(SPEECH * 32768, codec="pcm_f32le"), {}),
        (lambda: to_pcm(SPEECH).tobytes(), {"raw": RawAudio("pcm_s16le", SAMPLE_RATE, 1)}),
        (lambda: with_tracks([OTHER, SPEECH]), {"track": 1}),
    ],
    ids=["late start", "lost packets", "resampled", "over full scale", "raw", "one track"],
)
def test_the_copy_has_the_times_of_what_was_transcribed(make, options):
    chunks, recording = read(content := make(), **options)
    [copy] = masked(content, **options)
    assert len(copy) == recording.length
    assert correlation(copy, reassemble(chunks, recording.length)) > 0.95


def test_only_transcribed_tracks_are_copied_and_no_tags():
    first, second = placed(between(SPEECH, 0, 4), 0, 9), between(OTHER, 0, 4)
    marks = {0: {"title": "4111 1111"}, 1: {"start": 5}, 2: {"flag": "comment"}}
    content = masked_file(with_tracks([first, second, OTHER], marks=marks), format="flac")
    assert b"4111 1111" not in content
    assert np.allclose(decoded(content), [first, placed(second, 5, 9)], atol=1e-3)


def test_keypad_tones_are_masked_through_g711_with_noise_and_the_other_party_talking():
    # The second lies across two blocks.
    times = [2, CROSSTALK_BLOCK / SAMPLE_RATE - 0.02, 8.5]
    pairs = [(697, 1209), (941 * 1.012, 1336 * 0.988), (852, 1477)]
    keyed = sum(placed(tones(*pair), at, 9) for pair, at in zip(pairs, times, strict=True))
    call = [placed(SPEECH, 0, 9), keyed + white_noise(len(keyed), 0.01)]
    copy = masked(encoded(call, codec="pcm_mulaw", rate=8000))
    assert not any(between(copy, at - 0.1, at + 0.14).any() for at in times)
    assert correlation(between(copy[0], 2.5, 5.5), between(SPEECH, 2.5, 5.5)) > 0.9


def test_keys_that_are_pressed_over_speech_are_found():
    times = np.arange(0.5, 8, 0.4)
    keyed = sum(placed(tones(770, 1336, seconds=0.08), at, 9) for at in times)
    [found] = keys_found(keyed + placed(SPEECH, 0, 9) * 0.05 / SPEECH.std())
    assert found.start < to_samples(times[0]) < to_samples(times[-1] + 0.08) < found.end


@pytest.mark.parametrize(
    "sound",
    [SPEECH, OTHER, tones(440, 480, seconds=1), tones(941, seconds=1), tones(784, 988, 1319, 1568)],
    ids=["speech", "lower speech", "ringing", "one tone", "chord"],
)
def test_other_sounds_are_not_keys(sound):
    assert keys_found(sound) == []


def test_speech_that_gave_no_words_is_masked():
    [copy] = masked(encoded(SPEECH), words={None: [span(0, 3), span(6, 10)]})
    assert not between(copy, 3.3, 5.7).any()
    assert np.allclose(between(copy, 0, 2.7), between(SPEECH, 0, 2.7), atol=1e-4)


@pytest.mark.parametrize(("mask", "is_masked"), [(span(13, 14), True), (span(19, 20), False)])
def test_one_dropped_word_is_masked_only_near_another_mask(mask, is_masked):
    word = between(SPEECH, 0.9, 1.25)
    sound = placed(SPEECH, 0, 20) + placed(word, 10, 20)
    [copy] = masked(encoded(sound), [mask], {None: [span(0, 9.5)]})
    assert between(copy, 10, 10.35).any() != is_masked


def test_one_channels_words_do_not_vouch_for_anothers_speech():
    call = [placed(SPEECH, 0, 9), placed(between(OTHER, 0, 3), 3, 9)]
    assert not between(masked(encoded(call), words={0: [span(0, 9)]}), 3.5, 5.5).any()


def test_a_downmixs_words_do_not_vouch_for_two_voices_at_once():
    call = [placed(SPEECH, 0, 9), 0.35 * placed(between(OTHER, 0, 3), 3, 9)]
    copy = masked(encoded(call))
    assert np.abs(copy[1]).sum() < 0.05 * np.abs(call[1]).sum()
    assert np.allclose(between(copy[0], 0, 2.5), between(SPEECH, 0, 2.5), atol=1e-4)


@pytest.mark.parametrize(
    ("gains", "channel"), [([1], None), ([1], 0), ([1, 1], None), ([1, -1], None), ([0, 1], None)]
)
@pytest.mark.parametrize("at", [3, 15])
def test_words_do_not_vouch_for_two_voices_on_one_channel(gains, channel, at):
    first = placed(SPEECH, at - 3, at + 6)
    sound = np.outer(gains, 0.5 * (first + placed(between(OTHER, 0, 3), at, at + 6)))
    copy = masked(encoded(sound), words={channel: [span(0, 30)]})
    assert np.abs(between(copy, at, at + 3)).sum() < 0.05 * np.abs(between(sound, at, at + 3)).sum()
    assert np.allclose(between(copy, 0, at - 0.6), between(sound, 0, at - 0.6), atol=1e-4)


@pytest.mark.parametrize("channel", [0, None])
def test_an_echo_of_transcribed_speech_is_not_masked(channel):
    call = np.stack([placed(SPEECH, 0, 10), 0.2 * placed(SPEECH, 0.12, 10)])
    call[1] += white_noise(call.shape[1], 0.001)
    copy = masked(encoded(call), words={channel: [span(0, 9.2)]})
    assert np.allclose(copy, call, atol=1e-3)


@pytest.mark.parametrize(
    ("channels", "channel"), [(2, 0), (2, None), (1, None)], ids=["separate", "downmixed", "mono"]
)
def test_memory_does_not_grow_with_the_recording(channels, channel):
    def peak(seconds):
        call = [placed(SPEECH, 0, seconds), placed(OTHER, 9, seconds)]
        file = io.BytesIO(encoded(call[:channels]))
        tracemalloc.start()
        with Recording(file) as recording:
            blocks = mask_recording(
                recording, [span(1, seconds)], {channel: []}, "beep", "flac", segment(), int
            )
            assert max(map(len, blocks)) < 500_000
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak(90) < peak(30) + 500_000
