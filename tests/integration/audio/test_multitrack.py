"""Files with several audio tracks, as screen recorders, cameras and films have."""

import io
import tracemalloc
from types import SimpleNamespace

import av
import numpy as np
import pytest

from stenofarm.audio import vad
from stenofarm.audio.decode import headers
from stenofarm.audio.decode.io import FileSlice, SharedFile
from stenofarm.audio.recording import Recording
from stenofarm.errors import FarmError
from stenofarm.services import s3
from stenofarm.timebase import to_samples
from tests.support.audio_files import (
    OTHER,
    SPEECH,
    between,
    correlation,
    encoded,
    find_offset,
    placed,
    read,
    reassemble,
    reverberate,
    white_noise,
    with_tracks,
)

SECONDS = 20
HOST, GUEST = placed(SPEECH, 0, SECONDS), placed(OTHER, 9.3, SECONDS)
BOTH, SILENCE = HOST + GUEST, 0 * HOST
_TIMES = np.arange(len(HOST)) / to_samples(1)
MUSIC = sum(np.sin(2 * np.pi * pitch * _TIMES) for pitch in (220, 277, 330, 440)) / 40


def model_input(sounds, *kind, marks=None, **options):
    """Return what the model gets, the tracks that it came from, and the warnings' text."""
    chunks, recording = read(with_tracks(sounds, *kind, marks=marks), **options)
    assert {notice.code for notice in recording.notices} <= {"unread_tracks"}
    assert recording.damaged == []
    message = "".join(notice.message for notice in recording.notices)
    return reassemble(chunks, recording.length), recording.tracks, message


@pytest.mark.parametrize("kind", [(), ("mp4", "aac"), ("mpegts", "aac"), ("ogg", "flac")], ids=str)
def test_one_person_on_each_track_gives_both(kind):
    audio, tracks, message = model_input([[HOST, HOST], GUEST], *kind)
    assert (tracks, message) == ([0, 1], "")
    assert correlation(audio, BOTH) > 0.97
    assert between(audio, 0, 9).std() == pytest.approx(between(HOST, 0, 9).std(), rel=0.2)
    assert between(audio, 10, 19).std() == pytest.approx(between(GUEST, 10, 19).std(), rel=0.2)


@pytest.mark.parametrize("container", ["matroska", "mp4"])
@pytest.mark.parametrize("start", [7, 12], ids=["interrupting", "after a pause"])
def test_a_track_that_starts_late_keeps_its_times(start, container):
    chunks, recording = read(with_tracks([SPEECH, OTHER], container, marks={1: {"start": start}}))
    assert find_offset(chunks, recording.length, SPEECH) == 0
    assert find_offset(chunks, recording.length, OTHER) == pytest.approx(start, abs=0.002)


def test_one_word_on_another_track_is_enough():
    word = placed(between(OTHER, 1, 1.6), 12, SECONDS)
    assert correlation(model_input([HOST, word])[0], HOST + word) > 0.999


@pytest.mark.parametrize("kind", [("mov", "pcm_s24le"), ("mxf", "pcm_s24le", 48000)], ids=str)
def test_a_cameras_speech_is_found_behind_silent_tracks(kind):
    audio, tracks, message = model_input(
        [SILENCE, white_noise(len(HOST), 0.01), SILENCE, HOST], *kind
    )
    assert tracks == [3]
    assert correlation(audio, HOST) > 0.99
    assert "of audio track 3. Not transcribed: track 1 (no speech detected)." in message


@pytest.mark.parametrize(
    ("sounds", "read_tracks", "named"),
    [
        ([BOTH, HOST, GUEST], [0], "tracks 1, 2"),
        ([HOST, GUEST, BOTH], [0, 1], "track 2"),
        ([BOTH, BOTH, -BOTH], [0], "tracks 1, 2"),
        ([BOTH, placed(BOTH, 0.25, SECONDS) / 2], [0], "track 1"),
        ([BOTH, reverberate(BOTH) / 3], [0], "track 1"),
    ],
    ids=["mix first", "mix last", "copies", "late copy", "room"],
)
def test_a_copy_or_a_mix_doubles_nothing(sounds, read_tracks, named):
    audio, tracks, message = model_input(sounds)
    assert tracks == read_tracks
    assert correlation(audio, BOTH) > 0.999
    assert f"{named} (a copy or mix" in message


@pytest.mark.parametrize(
    "second",
    [BOTH, GUEST + placed(HOST, 0.2, SECONDS) / 2, GUEST + reverberate(HOST) / 20],
    ids=["mix", "echo", "crosstalk"],
)
def test_a_track_that_also_has_the_first_voice_adds_only_its_own(second):
    audio, tracks, _ = model_input([HOST, second])
    assert tracks == [0, 1]
    assert correlation(audio, BOTH) > 0.98


def test_microphones_that_each_pick_up_the_other_person_are_no_dub():
    audio, tracks, _ = model_input([HOST + reverberate(GUEST) / 15, GUEST + reverberate(HOST) / 15])
    assert tracks == [0, 1]
    assert correlation(audio, BOTH) > 0.98


def test_music_on_one_track_does_not_mask_a_voice_on_another():
    audio, _, _ = model_input([HOST / 4, GUEST + MUSIC])
    assert correlation(between(audio, 0, 8), between(HOST, 0, 8)) > 0.99


def test_music_that_passes_for_a_whisper_makes_no_voice_a_dub(monkeypatch):
    monkeypatch.setattr(vad, "_add_whispers", lambda flags, _: np.ones_like(flags))
    assert model_input([MUSIC, HOST])[1] == [1]


@pytest.mark.parametrize(
    ("dub", "music"),
    [
        (OTHER, 0),
        (OTHER * 1.5, MUSIC / 2),
        (OTHER / 10, 0),
        (between(OTHER, 0, 4), 0),
        (placed(OTHER, 3.7, SECONDS), 0),
    ],
    ids=["plain", "same music", "quiet", "short", "late"],
)
def test_an_unmarked_dub_leaves_the_first_track_as_it_is(dub, music):
    sounds = [HOST + music, placed(dub, 0.8, SECONDS) + music]
    audio, tracks, message = model_input(sounds)
    assert tracks == [0]
    assert np.array_equal(audio, model_input(sounds, track=0)[0])
    assert "track 1 (speech at the same time" in message


@pytest.mark.parametrize(
    ("mark", "reason"),
    [
        ({"flag": "dub"}, "marked as"),
        ({"flag": "comment"}, "marked as"),
        ({"flag": "visual_impaired"}, "marked as"),
        ({"title": "Director's Commentary"}, "marked as"),
        ({"language": "fre"}, "tagged with another language"),
        ({"language": "deu"}, None),
        ({"language": "und", "title": "Dublin office"}, None),
    ],
    ids=str,
)
def test_a_track_that_is_marked_as_an_alternative_is_named_and_not_read(mark, reason):
    marks = {0: {"language": "ger", "flag": "default"}, 1: mark}
    _, tracks, message = model_input([HOST, GUEST], marks=marks)
    assert tracks == ([0] if reason else [0, 1])
    assert f"track 1 ({reason}" in message if reason else not message


def test_the_default_track_comes_first_and_a_chosen_one_alone():
    sounds = [HOST, placed(OTHER, 0, SECONDS), GUEST]
    marks = {1: {"flag": "default", "language": "deu"}}
    assert model_input(sounds[:2], marks=marks)[1] == [1]
    for number in (0, 2):
        audio, tracks, message = model_input(sounds, marks=marks, track=number)
        assert (tracks, message) == ([number], "")
        assert correlation(audio, sounds[number]) > 0.999
    with pytest.raises(FarmError) as raised:
        model_input(sounds, marks=marks, track=3)
    assert raised.value.code == "no_such_track"
    assert "0 (flac, mono); 1 (flac, mono, deu); 2 (flac, mono)" in raised.value.message


def test_an_empty_first_track_hides_no_other():
    audio, tracks, message = model_input([HOST[:1], HOST], "matroska", "pcm_s16le")
    assert (tracks, message) == ([1], "")
    assert correlation(audio, HOST) > 0.999


def test_without_the_vad_any_sound_on_another_track_is_read():
    audio, tracks, _ = model_input([SILENCE, MUSIC], vad=False)
    assert tracks == [1]
    assert correlation(audio, MUSIC) > 0.999


@pytest.mark.parametrize(
    ("sounds", "speakers"),
    [
        ([HOST, GUEST], {0: HOST, 1: GUEST}),
        ([BOTH, HOST, GUEST, BOTH], {0: HOST, 1: GUEST}),
        ([[HOST, HOST], [GUEST, GUEST]], {0: HOST, 2: GUEST}),
        ([[HOST] * 6, [GUEST] * 6], {0: HOST, 1: GUEST}),
        ([[HOST, GUEST], BOTH], {0: HOST, 1: GUEST}),
        ([SPEECH, OTHER], {0: SPEECH, 1: OTHER}),
    ],
    ids=["mono", "with mixes", "stereo", "surround", "downmixed call", "at once"],
)
def test_separate_channels_go_on_from_track_to_track(sounds, speakers):
    chunks, recording = read(with_tracks(sounds, "matroska", "pcm_s16le"), separate_channels=True)
    assert {chunk.channel for chunk in chunks} == set(speakers)
    for channel, speaker in speakers.items():
        assert correlation(reassemble(chunks, recording.length, channel), speaker) > 0.99


def test_concatenated_files_keep_their_tracks_and_name_those_that_come_later():
    two = with_tracks([HOST, GUEST])
    chunks, recording = read(two + two)
    assert correlation(reassemble(chunks, recording.length), np.tile(BOTH, 2)) > 0.99
    [notice] = read(encoded(HOST) + two)[1].notices
    assert "track 1 (only in a later" in notice.message


@pytest.mark.parametrize("kind", [(), ("mp4", "aac")], ids=str)
def test_concatenated_tracks_stay_in_sync_if_one_ends_early(kind):
    two = with_tracks([between(HOST, 0, 9.2), GUEST], *kind)
    chunks, recording = read(two + two)
    assert (recording.tracks, recording.notices) == ([0, 1], [])
    audio = reassemble(chunks, recording.length)[len(BOTH) :]
    assert between(audio, 0, 9).std() == pytest.approx(between(HOST, 0, 9).std(), rel=0.2)
    assert between(audio, 10, 19).std() == pytest.approx(between(GUEST, 10, 19).std(), rel=0.2)


def test_the_length_limit_holds_for_every_track():
    data = with_tracks([SPEECH, np.tile(SILENCE, 10)])
    with Recording(io.BytesIO(data), to_samples(60)) as recording:
        with pytest.raises(FarmError, match="longer than"):
            list(recording.chunks())
        assert recording.length < to_samples(61)


def test_no_track_is_held_whole():
    sounds = [np.tile(placed(each, 0, 120), 5).astype(np.float32) for each in (HOST, GUEST)]
    file = io.BytesIO(with_tracks(sounds))
    tracemalloc.start()
    with Recording(file) as recording:
        assert sum(1 for _ in recording.chunks()) == 5
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert recording.tracks == [0, 1]
    assert peak < sounds[0].nbytes


def test_the_demuxer_of_one_mp4_track_indexes_no_other():
    part = FileSlice(SharedFile(io.BytesIO(with_tracks([HOST, GUEST, BOTH], "mp4"))))
    with av.open(headers.single_track_cursor(part, 1)) as container:
        assert len(container.streams.audio) == 3
        assert {packet.stream.index for packet in container.demux() if packet.size} == {1}


def test_the_store_is_read_once_for_each_pass_however_many_tracks(monkeypatch):
    monkeypatch.setattr(s3, "BLOCK_BYTES", 2**14)
    data, fetched = with_tracks([HOST, GUEST, HOST, GUEST], "matroska", "pcm_s16le"), []

    def get(_, part):
        fetched.append(len(part))
        return data[part.start : part.stop]

    stored = s3.ObjectReader(SimpleNamespace(get=get), "key", len(data))
    with Recording(io.BufferedReader(stored)) as recording:
        stored.enlarge_cache()
        fetched.clear()
        assert list(recording.chunks())
    assert sum(fetched) < 2.5 * len(data)
