"""Deepgram's query as our request, and our transcript as their result."""

import re
from datetime import UTC, datetime

import pytest
from starlette.datastructures import QueryParams

from stenofarm.api.dialects.deepgram.options import RecordingOptions, translate
from stenofarm.api.dialects.deepgram.query import parse_query
from stenofarm.api.dialects.deepgram.results import write_result
from stenofarm.errors import FarmError
from stenofarm.models.tables import Job
from stenofarm.options import POLICIES
from tests.support.sdks import deepgram_result

DEFAULTS = {"language": "en", "punctuate": False}


def ours(query):
    request = translate(parse_query(RecordingOptions, QueryParams(query)))
    return request.model_dump(exclude_defaults=True)


@pytest.mark.parametrize(
    ("query", "changes"),
    [
        ("", {}),
        ("model=nova-2-phonecall&version=latest&mip_opt_out=true&language_hint=es", {}),
        ("redact=false&topics=false&custom_topic=cars&detect_language=false&callback=", {}),
        ("ner=false&interim_results=0&profanity_filter=0&redact=0&diarize=&alternatives=", {}),
        *((f"model={name}", {}) for name in ("Nova-2", "2-general", "general-enhanced")),
        ("encoding=linear16", {}),
        ("encoding=flac&sample_rate=8000", {}),
        ("model=whisper-small", {"model": "whisper-small"}),
        ("language=multi", {"language": None}),
        ("language=de&detect_language=true", {"language": None}),
        ("detect_language=de&detect_language=fr", {"language": None, "languages": ["de", "fr"]}),
        ("detect_language=en,no", {"language": None, "languages": ["en", "no"]}),
        ("smart_format=true", {"punctuate": None, "itn": True}),
        ("paragraphs=true", {"punctuate": None}),
        ("numerals=true&filler_words=true", {"itn": True, "verbatim": True}),
        ("diarize_model=latest&multichannel=true", {"diarize": True, "channels": "separate"}),
        ("keyterm=a,+b:2&keywords=c:1.5&keywords=d:e", {"hotwords": ["a, b:2", "c", "d:e"]}),
        ("redact=pci&redact=SSN,cvv", {"language": None, "redact": ["card", "account"]}),
        ("redact=all&language=en", {"redact": list(POLICIES)}),
        ("replace=noon:12:00", {"replacements": [{"from": ["noon"], "to": "12:00"}]}),
        (
            "encoding=mulaw&sample_rate=8000&channels=2",
            {"encoding": "mulaw", "sample_rate": 8000, "channel_count": 2},
        ),
    ],
)
def test_their_options_become_ours(query, changes):
    assert ours(query) == {k: v for k, v in (DEFAULTS | changes).items() if v is not None}


@pytest.mark.parametrize(
    "query",
    [
        *(f"redact={value}" for value in ("", "true", "numbers", "pii", "phi", "pci,location")),
        "search=no",
        "ner=true",
        "sentiment=true",
        "keywords=um:-10",
        "replace=um",
        "extra=plain",
        "tag=%00",
        "utt_split=nan",
        "alternatives=2",
        "callback_method=GET",
    ],
)
def test_what_we_cannot_do_is_refused_by_its_name(query):
    with pytest.raises(FarmError, match=query.partition("=")[0]):
        ours(query)


@pytest.mark.parametrize("group", ["true", "numbers", "aggressive_numbers", "pii", "phi"])
def test_a_refused_redaction_group_names_a_substitute_that_works(group):
    with pytest.raises(FarmError) as refusal:
        ours(f"redact={group}")
    query, masked = re.search(r"is (\S+), which masks only: (.*)\.", refusal.value.message).groups()
    assert ours(query)["redact"] == masked.split(", ")


def segment(text, start, channel=None, speaker=None, language="en"):
    """Return a segment whose words take half a second each."""
    words = [
        {"word": word, "start": start + at / 2, "end": start + at / 2 + 0.5, "confidence": 0.5}
        | ({"redacted": "name"} if word == "[NAME]" else {})
        for at, word in enumerate(text.split())
    ]
    fields = {"start": start, "end": words[-1]["end"], "text": text, "language": language}
    fields |= {"channel": channel, "speaker": speaker, "avg_logprob": 0, "no_speech_prob": 0}
    return fields | {"words": words}


def result(segments, channels=None, warnings=(), **views):
    job = Job(id="job_1", model="whisper-tiny", created_at=datetime.now(UTC), warnings=warnings)
    job.stored_options, job.dialect_data, job.language = {}, {"views": views}, "en"
    job.media, job.language_probability = {"channels": channels}, 0.9
    return deepgram_result(b"".join(write_result(job, lambda: segments)))


def test_utterances_end_at_a_pause_or_with_their_speaker():
    said = [
        segment("Hello, [NAME]", 0, speaker="Host"),
        segment("Welcome.", 1.7, speaker="Host"),
        segment("Sit down.", 3, speaker="Host"),
        segment("Thanks.", 4, speaker="A"),
    ]
    results = result(said, utterance_pause=0.8, paragraphs=True).results
    assert [(each.speaker, each.transcript) for each in results.utterances] == [
        (0, "Hello, [NAME] Welcome."),
        (0, "Sit down."),
        (1, "Thanks."),
    ]
    assert len({each.id for each in results.utterances}) == 3
    (whole,) = results.channels[0].alternatives
    assert " ".join(word.word for word in whole.words) == "hello [NAME] welcome sit down thanks"
    assert [(each.speaker, each.num_words) for each in whole.paragraphs.paragraphs] == [
        (0, 5),
        (1, 1),
    ]
    assert whole.paragraphs.transcript.endswith("Sit down.\n\nSpeaker 1: Thanks.")


def test_each_channel_has_its_own_speakers_and_language_even_a_silent_one():
    said = [segment("Ja bitte.", 0, 2, "A", "de"), segment("Hi.", 0.5, 0, "B")]
    results = result(said, channels=3, utterance_pause=1, detected_language=True).results
    assert [(c.detected_language, c.alternatives[0].transcript) for c in results.channels] == [
        ("en", "Hi."),
        ("en", ""),
        ("de", "Ja bitte."),
    ]
    assert [dict(c).get("language_confidence") for c in results.channels] == [0.9, None, None]
    assert [(each.channel, each.speaker) for each in results.utterances] == [(2, 0), (0, 0)]


def test_a_jobs_warnings_are_in_the_metadata():
    warned = result([], warnings=[{"code": "damaged", "message": "Why."}], utterance_pause=1)
    assert warned.metadata.warnings == [{"type": "damaged", "message": "Why."}]
    assert warned.results.utterances == []
