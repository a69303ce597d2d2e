"""The parameters and turns of AssemblyAI's streams, without a farm."""

from urllib.parse import urlsplit

import pytest
from assemblyai.streaming import v3
from assemblyai.streaming.v3._base import _build_uri
from starlette.datastructures import QueryParams

from stenofarm.api.dialects.assemblyai.stream_options import StreamParameters, parse_query
from stenofarm.api.dialects.assemblyai.stream_turns import MAX_TURN_SECONDS, Turns
from stenofarm.errors import FarmError
from tests.support.live_messages import collected, end, final, partial, started

REFUSED = {
    "filter_profanity": True,
    "redact_pii": True,
    "redact_pii_policies": ["phone_number"],
    "redact_pii_sub": "hash",
    "speaker_labels": True,
    "speaker_labels_revision_interval_ms": 1000,
    "max_speakers": 2,
    "domain": "medical-v1",
    "webhook_url": "http://127.0.0.1/",
    "webhook_auth_header_name": "Token",
    "webhook_auth_header_value": "secret",
    "llm_gateway": {"model": "any", "messages": [], "max_tokens": 1},
    "session_heartbeat": True,
    "acknowledge_silence": True,
    "customer_support_audio_capture": True,
}
NO_EFFECT = {
    "end_of_turn_confidence_threshold": 0.4,
    "vad_threshold": 0.4,
    "agent_context": "How can I help?",
    "interruption_delay": 100,
    "turn_left_pad_ms": 100,
    "continuous_partials": True,
    "mode": "balanced",
    "voice_focus": "near-field",
    "voice_focus_threshold": 0.5,
    "noise_suppression_model": "near-field",
    "noise_suppression_threshold": 0.5,
}


def from_sdk(**parameters):
    url = _build_uri("farm", v3.RealTimeParameters(**{"sample_rate": 16_000, **parameters}))
    return parse_query(QueryParams(urlsplit(url).query))


def test_each_of_the_sdks_parameters_is_translated_refused_or_without_effect():
    known = {*StreamParameters.model_fields, "min_end_of_turn_silence_when_confident"}
    assert {*known, *REFUSED, *NO_EFFECT} == set(v3.RealTimeParameters.model_fields)
    assert from_sdk(**NO_EFFECT) == StreamParameters()
    for name, value in REFUSED.items():
        with pytest.raises(FarmError, match=name):
            from_sdk(**{name: value})
        with pytest.raises(FarmError, match=name):
            StreamParameters().updated({name: value})


def test_the_parameters_that_only_pipecat_sends_have_no_effect():
    query = QueryParams("formatted_finals=true&word_finalization_max_wait_time=200")
    assert parse_query(query) == StreamParameters()


def test_a_feature_that_is_switched_off_may_have_settings():
    off = from_sdk(redact_pii=False, redact_pii_sub="hash", speaker_labels=False, max_speakers=2)
    assert off.stream_fields() == StreamParameters().stream_fields()


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("redact_pii=true&redact_pii=false", "one value"),
        ("redact_pii=", "redact_pii"),
        ("encoding=opus", "pcm_mulaw"),
        ("min_turn_silence=-1", "min_turn_silence"),
        ("keyterms_prompt=[1]", "keyterms_prompt"),
    ],
)
def test_a_faulty_query_is_refused(query, cause):
    with pytest.raises(FarmError, match=cause):
        parse_query(QueryParams(query))


@pytest.mark.parametrize(
    ("parameters", "fields"),
    [
        ({"speech_model": "u3-rt-pro"}, {"model": None, "languages": [], "pause_seconds": 0.6}),
        ({"speech_model": "universal-streaming-english"}, {"model": None, "language": "en"}),
        ({"language_codes": ["multi"]}, {"languages": []}),
        ({"language_codes": ["es", "en"]}, {"languages": ["es", "en"]}),
        ({"language_code": "es", "prompt": "A call."}, {"language": "es", "context": "A call."}),
        ({"keyterms_prompt": ["Smith, Jones"]}, {"hotwords": ["Smith, Jones"]}),
        ({"min_turn_silence": 100, "max_turn_silence": 100}, {"pause_seconds": 0.3}),
        ({"min_turn_silence": 100, "max_turn_silence": 1000}, {"pause_seconds": 0.6}),
        ({"min_turn_silence": 900}, {"pause_seconds": 0.9}),
    ],
)
def test_the_streams_options(parameters, fields):
    assert from_sdk(**parameters).stream_fields().items() >= fields.items()


def events(*messages, **parameters):
    turns = Turns(StreamParameters(**parameters))
    return [event for message in collected(messages) for event in turns.events(message)]


def outline(events):
    turns = (event for event in events if event["type"] == "Turn")
    return [(t["transcript"], t["end_of_turn"], t["turn_is_formatted"]) for t in turns]


FORMATTED = [("Hi, Ann", False, False), ("Hi, Ann.", True, True)]
BARE = [("hi", False, False), ("hi ann", True, False)]


@pytest.mark.parametrize(
    ("model", "format_turns", "turns"),
    [
        ("", False, FORMATTED),
        ("universal-3-6-pro", True, FORMATTED),
        ("universal-streaming-english", False, BARE),
        ("universal-streaming-multilingual", True, [*BARE, FORMATTED[-1]]),
    ],
)
def test_each_model_has_its_own_finals(model, format_turns, turns):
    messages = started(0.25), *[partial("Hi,", " Ann")] * 2, final("Hi, Ann."), end(2)
    seen = events(*messages, speech_model=model, format_turns=format_turns)
    assert outline(seen) == turns
    assert seen[0] == {"type": "SpeechStarted", "timestamp": 250}
    assert [(w["end"], w["word_is_final"]) for w in seen[1]["words"]] == [
        (1234, True),
        (1234, False),
    ]
    assert [turn["utterance"] for turn in seen[1:] if turn["utterance"]] == [turns[1][0]]


def test_a_sound_without_words_is_no_turn_unless_some_were_shown():
    assert events(started(0), partial(""), end(1), end(1, "finalize")) == []
    seen = events(started(0), partial("", "You"), end(1))
    assert outline(seen) == [("You", False, False), ("", True, True)]


def test_a_turn_outlasts_cuts_for_length_up_to_a_limit():
    seen = events(
        *(started(0), final("One."), end(20, "length")),
        *(started(20), final("Two."), end(MAX_TURN_SECONDS, "length"), end(MAX_TURN_SECONDS + 1)),
    )
    assert outline(seen) == [("One.", False, False), ("One. Two.", True, True)]


def test_only_speech_that_was_left_out_is_a_warning():
    codes = "waiting_for_slot", "doubtful_language", "unsupported_language"
    warnings = ({"type": "warning", "code": code, "message": "Why."} for code in codes)
    seen = events({"type": "gap", "start": 1, "end": 2.5}, *warnings)
    gap, warning = (v3.WarningEvent.model_validate(each, strict=True) for each in seen)
    assert ("1 to 2.5 s" in gap.warning, warning.warning) == (True, "Why.")
