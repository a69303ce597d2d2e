"""A realtime session's settings and turns, without a farm."""

import pytest

from stenofarm.api.dialects.openai.realtime_session import Session, from_beta
from stenofarm.api.dialects.openai.realtime_turns import Turns
from stenofarm.errors import FarmError
from tests.support.live_messages import collected, end, final, partial, started


def updated(*inputs):
    session = Session()
    for each in inputs:
        session = session.updated({"type": "transcription", "audio": {"input": each}})
    return session


def test_an_update_keeps_what_it_leaves_out():
    first = {
        "format": {"type": "audio/pcm", "rate": 24_000},
        "transcription": {"language": "de", "prompt": "x" * 3000 + "y", "keywords": ["Ulm"]},
        "turn_detection": {"type": "server_vad", "silence_duration_ms": 900},
    }
    second = {
        "format": {"type": "audio/pcma"},
        "transcription": {"model": "whisper-base", "languages": ["de", "en"]},
        "turn_detection": {"threshold": 0.7, "idle_timeout_ms": None},
    }
    assert updated(first, second).stream_fields() == {
        "encoding": "pcm_alaw",
        "sample_rate": 8000,
        "model": "whisper-base",
        "language": None,
        "languages": ["de", "en"],
        "hotwords": ["Ulm"],
        "context": "x" * 1999 + "y",
        "speech_events": True,
        "pause_seconds": 0.9,
    }


@pytest.mark.parametrize(
    ("vad", "seconds"),
    [
        ({"type": "server_vad", "silence_duration_ms": 0}, 0.3),
        ({"type": "server_vad", "silence_duration_ms": 60_000}, 10),
        ({"type": "semantic_vad"}, 0.5),
        ({"type": "semantic_vad", "eagerness": "low"}, 1.5),
    ],
)
def test_the_pause(vad, seconds):
    assert updated({"turn_detection": vad}).stream_fields()["pause_seconds"] == seconds


@pytest.mark.parametrize("model", ["gpt-live-transcribe", "gpt-realtime-whisper"])
def test_a_model_without_a_vad_means_manual_turns_unless_the_client_asks_for_one(model):
    named = {"transcription": {"model": model}}
    assert (updated(named).has_vad, updated(named).stream_fields()["model"]) == (False, None)
    assert updated(named | {"turn_detection": {"type": "server_vad"}}, named).has_vad


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (None, "session"),
        ({"instructions": "Be brief."}, "instructions"),
        ({"include": ["item.input_audio_transcription.logprobs"]}, "logprobs"),
        ({"audio": {"output": {"voice": "ash"}}}, "output"),
        ({"audio": []}, "audio"),
        ({"audio": {"input": {"transcription": None}}}, "switch it off"),
        ({"audio": {"input": {"format": {"rate": 16_000}}}}, "24000"),
        ({"audio": {"input": {"turn_detection": {"idle_timeout_ms": 5000}}}}, "idle_timeout_ms"),
        ({"audio": {"input": {"transcription": {"prompt": {"a": {"b": {}}}}}}}, "prompt"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(changes, cause):
    with pytest.raises(FarmError, match=cause):
        Session().updated(changes)


def test_a_session_that_is_sent_back_changes_nothing():
    session = updated({"format": {"type": "audio/pcmu"}, "turn_detection": None})
    assert Session().updated(session.view("sess_1")) == session
    assert Session().updated(from_beta(session.view("sess_1", is_beta=True))) == session


def events(turns, *messages):
    return [event for message in collected(messages) for event in turns.events(message)]


def outline(events):
    """Return each event's text, or else its type."""
    return [e.get("delta", e.get("transcript", e["type"].rpartition(".")[2])) for e in events]


def test_deltas_only_append_and_the_transcript_corrects_them():
    messages = [partial("I", " scream"), partial("I scream"), partial(""), partial("I")]
    seen = events(Turns(True), started(1), *messages, final("Ice cream now."), end(3))
    assert outline(seen) == [
        *("speech_started", "I", " scream", "speech_stopped", "committed", " now."),
        "Ice cream now.",
    ]
    assert seen[-1]["usage"] == {"type": "duration", "seconds": 2}


def test_a_turn_outlasts_a_cut_for_length_and_has_each_of_its_languages():
    first = [started(0), final("你好", "zh"), end(15, "length")]
    second = [started(15), partial("世界"), final("世界", "zh"), final("Bye."), end(28, "length")]
    seen = events(Turns(True), *first, *second, end(29))
    assert outline(seen) == [
        *("speech_started", "你好", "世界", " Bye.", "speech_stopped", "committed"),
        "你好世界 Bye.",
    ]
    assert seen[-1]["languages"] == [{"code": "zh"}, {"code": "en"}]


def test_a_late_worker_applies_each_clear_and_change_of_the_vad_at_its_place():
    turns = Turns(True)
    turns.expect("clear")
    turns.set_vad(5, False)
    turns.expect("commit")
    seen = events(
        turns,
        *(started(0), partial("Kept"), final("Kept."), end(2)),
        *(started(3), partial("Dropped"), final("Dropped."), end(5, "finalize")),
        *(started(6), final("One."), end(7), started(8), final("Two."), end(9, "finalize")),
        *(started(10), final("Never committed."), end(12, "stop")),
    )
    assert outline(seen) == [
        *("speech_started", "speech_stopped", "committed", "Kept.", "Kept."),
        *("speech_started", "speech_stopped", "cleared"),
        *("One.", "committed", " Two.", "One. Two."),
        "Never committed.",
    ]
    assert seen[9]["previous_item_id"] == seen[0]["item_id"]


def test_speech_that_was_left_out_is_a_warning_of_its_turn():
    def warning(code):
        return {"type": "warning", "code": code, "message": "Why."}

    lost = [warning("waiting_for_slot"), warning("unsupported_language"), *[{"type": "gap"}] * 2]
    completed = events(Turns(True), started(0), *lost, end(2))[-1]
    assert completed["transcript"] == ""
    assert [w["code"] for w in completed["warnings"]] == ["unsupported_language", "unreliable"]
