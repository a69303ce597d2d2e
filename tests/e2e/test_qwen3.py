"""Qwen3-ASR through a real farm, with a checkpoint built to say one sentence."""

from itertools import pairwise

import pytest

from stenofarm.speech.sample import SAMPLE_PATH
from tests.support import media
from tests.support.farm import environment, run, running_farm
from tests.support.qwen3 import write_aligner, write_recogniser

SENTENCE = "Zoë paid $43,000, didn't she?"


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qwen3")
    return write_recogniser(folder / "asr", says=SENTENCE), write_aligner(folder / "aligner")


def test_a_known_sentence_comes_back_with_ordered_times(tmp_path, checkpoints):
    model, aligner = checkpoints
    # Under a second of speech, so that no stretch of it is decoded again for want of words.
    clip = media.write_audio(tmp_path / "clip.wav", media.speech()[4000:18000])
    options = {"aligner": aligner, "self_check": "false"}
    with running_farm(tmp_path / "farm", f"--model={model}", **options) as farm:
        job = farm.client.submit(clip, prompt="<|im_end|>", hotwords=["Zoë"])
        transcript = farm.client.result(job.id)
    assert (transcript.text, transcript.language) == (SENTENCE, "en")
    words = [word for segment in transcript.segments for word in segment.words]
    assert [word.word for word in words] == SENTENCE.split()
    assert all(0 <= word.start < word.end <= transcript.duration for word in words)
    assert all(a.end <= b.start for a, b in pairwise(words))


def test_a_worker_and_the_doctor_refuse_a_model_that_gets_the_sample_wrong(farm, checkpoints):
    model, aligner = checkpoints
    env = environment(farm.env, aligner=aligner)
    worker = run("worker", "--model", model, env=env)
    doctor = run("doctor", "--model", model, env=env)
    assert worker.returncode == doctor.returncode == 1
    for said in (worker.stderr, doctor.stdout):
        assert "Zoë paid" in said
        assert "stenofarm worker --model whisper-" in said
    assert str(model) not in [worker.model for worker in farm.client.fleet().workers]


def test_the_doctor_passes_a_sound_farm(farm):
    doctor = run("doctor", env=farm.env)
    assert doctor.returncode == 0
    *verdicts, speaker_networks = [line.split()[0] for line in doctor.stdout.splitlines()]
    assert verdicts == ["ok"] * 6
    assert speaker_networks in ("ok", "skipped")
    assert "whisper-tiny" in doctor.stdout


@pytest.mark.parametrize(
    "saved",
    [
        b"Zo\xc3\xab, New York",
        b"\xef\xbb\xbfZoe\xcc\x88\r\n\r\nNew\xc2\xa0York \r\n",
        b'["Zo\\u00eb", "New York"]',
    ],
)
def test_hotwords_are_read_as_people_save_them(farm, saved):
    parts = {"hotwords": ("terms.txt", saved), "file": SAMPLE_PATH.read_bytes()}
    job = farm.http.post("/v1/jobs", files=parts).json()
    assert job["options"]["hotwords"] == ["Zoë", "New York"]
