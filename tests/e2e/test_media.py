"""The options for reading a recording, from the request to the transcript."""

import numpy as np

from stenofarm.timebase import to_samples
from tests.support import media
from tests.support.audio_files import SPEECH, encoded, placed, with_tracks


def transcribed(farm, content, **options):
    job = farm.client.wait(farm.upload(content, language="en", **options).json()["id"])
    assert job.status == "completed", job.error
    return farm.client.result(job.id)


def test_a_raw_call_with_crosstalk_gives_each_party_once_and_in_order(farm):
    first, second = placed(SPEECH, 0, 19), placed(SPEECH, 10, 19)
    bleeding = np.roll([second, first], to_samples(0.02), axis=1) / 10
    call = encoded(np.add([first, second], bleeding), "mulaw", "pcm_mulaw", 8000)
    raw = {"encoding": "mulaw", "sample_rate": 8000, "channel_count": 2}
    transcript = transcribed(farm, call, channels="separate", **raw)
    for channel in (0, 1):
        segments = [each for each in transcript.segments if each.channel == channel]
        words = media.plain_words(" ".join(segment.text for segment in segments))
        assert abs(len(words) - len(media.SAMPLE_WORDS)) <= 1
        assert all(segment.start // 9.5 == channel for segment in segments)
    assert [each.channel for each in transcript.segments] == sorted(
        each.channel for each in transcript.segments
    )


def test_quiet_stereo_in_opposite_phase_gives_its_words_with_a_warning(farm):
    content = encoded([SPEECH / 1000, -SPEECH / 1000], "wav", "pcm_f32le")
    transcript = transcribed(farm, content, vad="false")
    assert media.plain_words(transcript.text) == media.SAMPLE_WORDS
    assert [warning.code for warning in transcript.warnings] == ["out_of_phase"]
    assert transcript.audio_track == 0


def test_every_track_with_speech_of_its_own_is_transcribed_and_the_rest_are_named(farm):
    first, second = placed(SPEECH, 0, 19), placed(SPEECH, 10, 19)
    content = with_tracks([0 * first, first, second, first + second])
    transcript = transcribed(farm, content)
    assert media.stems(transcript.text) == media.stems(" ".join(media.SAMPLE_WORDS * 2))
    assert transcript.audio_track == 1
    [warning] = transcript.warnings
    assert warning.code == "unread_tracks"
    assert "tracks 1, 2. Not transcribed: track 3 (a copy or mix" in warning.message


def test_a_missing_track_fails_the_job_and_names_the_others(farm, sample):
    job = farm.client.wait(farm.upload(sample, audio_track=1).json()["id"])
    assert job.error.code == "no_such_track"
    assert "0 (pcm_s16le" in job.error.message
