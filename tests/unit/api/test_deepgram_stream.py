"""The translation of Deepgram's streams: their options, their bytes and their messages."""

import json
import struct

import pytest
from deepgram.listen.v1 import types
from starlette.datastructures import QueryParams

from stenofarm.api.dialects.deepgram.query import parse_query
from stenofarm.api.dialects.deepgram.stream_audio import AudioFormat, AudioReader
from stenofarm.api.dialects.deepgram.stream_options import ConfigureMessage, StreamOptions
from stenofarm.api.dialects.deepgram.stream_results import ResultWriter
from stenofarm.errors import FarmError
from stenofarm.schemas.request import LiveOptions
from tests.support import media
from tests.support.live_messages import collected
from tests.support.sdks import strictly

MONO = AudioFormat("pcm_s16le", 16_000, 1)
SAMPLES = bytes(range(200))
UNKNOWN = 0xFFFFFFFF


def options(query=""):
    return parse_query(StreamOptions, QueryParams(query))


def live_options(query):
    theirs = options(query)
    return LiveOptions(**theirs.live_fields(theirs.raw_format()))


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("model=nova-3", {"model": None, "language": "en", "pause_seconds": 0.6}),
        ("language=multi", {"language": None, "silence_seconds": None}),
        ("endpointing=25", {"pause_seconds": 0.3}),
        ("endpointing=True", {"pause_seconds": 0.6}),
        ("endpointing=800", {"pause_seconds": 0.8}),
        ("endpointing=60000", {"pause_seconds": 10}),
        ("endpointing=false", {"pause_seconds": 0.6}),
        ("utterance_end_ms=1500", {"silence_seconds": 1.5}),
        ("encoding=linear32&sample_rate=48000", {"encoding": "pcm_f32le", "sample_rate": 48_000}),
        ("encoding=alaw&sample_rate=8000&channels=2", {"encoding": "pcm_alaw", "channels": 2}),
        ("keyterm=Ada&keywords=Bo:2", {"hotwords": ["Ada", "Bo"], "context": ""}),
        ("filler_words=true&no_delay=true&redact=false&diarize=false", {"verbatim": False}),
    ],
)
def test_options_become_ours(query, expected):
    assert live_options(query).model_dump(include=set(expected)) == expected


@pytest.mark.parametrize(
    "query",
    [
        *("redact=pci", "redact=", "diarize=true", "diarize_model=latest", "multichannel=true"),
        *("callback=http://127.0.0.1/", "replace=a:b", "search=a", "profanity_filter=true"),
        *("detect_entities=true", "dictation=true", "detect_language=true", "sentiment=true"),
        *("encoding=opus", "encoding=linear16", "endpointing=-1", "endpointing=nan"),
        *("endpointing=soon", "utterance_end_ms=-1", "interim_results=maybe"),
    ],
)
def test_an_option_that_is_lacking_or_wrong_is_refused_by_name(query):
    with pytest.raises(FarmError, match=query.partition("=")[0]):
        live_options(query)


def test_configure_replaces_key_terms_and_switches_and_keeps_the_rest():
    before = options("keyterm=Ada&keywords=Bo&punctuate=true")
    after = before.configured(ConfigureMessage(features={"punctuate": False, "redact": False}))
    assert (after.hotwords, after.is_punctuated) == (["Ada", "Bo"], False)
    assert before.configured(ConfigureMessage(keyterms=[])).hotwords == ["Bo"]
    with pytest.raises(FarmError, match="redact"):
        before.configured(ConfigureMessage(features={"redact": True}))


def chunk(name, body, size=None):
    return (
        name + struct.pack("<I", len(body) if size is None else size) + body + bytes(len(body) % 2)
    )


def wav(size=None, riff_size=None, before=b"", after=b"", tag=1, bits=16, rate=16_000):
    header = chunk(b"fmt ", struct.pack("<HHIIHH", tag, 1, rate, 0, bits // 8, bits))
    body = b"WAVE" + before + header + chunk(b"data", SAMPLES, size) + after
    return chunk(b"RIFF", body, riff_size)


def read(data, frame_bytes, raw_format=None):
    reader = AudioReader(raw_format)
    frames = [data[at : at + frame_bytes] for at in range(0, len(data), frame_bytes)]
    samples = b"".join(map(reader.feed, frames))
    reader.close()
    return reader.format, samples


@pytest.mark.parametrize("frame_bytes", [1, 7, 10_000])
@pytest.mark.parametrize(
    ("data", "times"),
    [
        pytest.param(wav(), 1, id="plain"),
        pytest.param(wav(UNKNOWN, UNKNOWN) + SAMPLES, 2, id="sizes unknown"),
        pytest.param(wav(0, 0), 1, id="sizes zero"),
        pytest.param(wav(0, 10_000), 1, id="size of the data zero"),
        pytest.param(wav(riff_size=UNKNOWN) + SAMPLES, 2, id="size of the file unknown"),
        pytest.param(wav() + SAMPLES, 2, id="sizes of the first piece"),
        pytest.param(wav(before=chunk(b"JUNK", b"odd"), after=chunk(b"LIST", b"x")), 1, id="tags"),
        pytest.param(wav(before=chunk(b"JUNK", b"odd"), after=chunk(b"id3 ", b"x")) * 3, 3, id="3"),
    ],
)
def test_a_wav_stream_gives_its_samples_and_nothing_else(data, times, frame_bytes):
    assert read(data, frame_bytes) == (MONO, SAMPLES * times)


@pytest.mark.parametrize("codec", ["pcm_s16le", "pcm_f32le", "pcm_mulaw", "pcm_alaw"])
@pytest.mark.parametrize("rate", [8000, 96_000])
def test_the_headers_that_ffmpeg_writes_are_read(tmp_path, codec, rate):
    path = tmp_path / "a.wav"
    media.write_audio(path, media.noise(0.1), rate=rate, layout="stereo", codec=codec)
    data = path.read_bytes()
    assert read(data, 1000) == ((codec, rate, 2), data.partition(b"data")[2][4:])


@pytest.mark.parametrize("data", [SAMPLES, wav()])
def test_raw_audio_passes_but_for_a_header_that_agrees(data):
    assert read(data, 3, MONO) == (MONO, SAMPLES)


@pytest.mark.parametrize(
    ("data", "raw_format", "cause"),
    [
        (SAMPLES, None, "no encoding"),
        (b"ID3\x04" + SAMPLES, None, "not WAV"),
        (b"OggS" + SAMPLES, None, "Ogg"),
        (b"\x1aE\xdf\xa3" + SAMPLES, MONO, "WebM"),
        (chunk(b"RIFF", b"AVI " + SAMPLES), None, "not WAV"),
        (wav(bits=24), None, "24-bit"),
        (wav(tag=0x55), None, "format 85"),
        (wav(rate=8000), MONO, "8000 Hz"),
        (wav() + wav(rate=8000), None, "8000 Hz"),
        (wav()[:30], None, "within its header"),
        (wav().replace(b"fmt ", b"JUNK"), None, "no format"),
        (wav(before=chunk(b"JUNK", b"", UNKNOWN)), None, "damaged"),
        (wav(before=bytes(8 * 2000)), None, "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_bytes_are_refused_with_the_way_out(data, raw_format, cause):
    with pytest.raises(FarmError, match=f"{cause}.* Send raw audio with encoding"):
        read(data, len(data), raw_format)


def timed(start, *words):
    return [
        {"word": word, "start": start + at, "end": start + at + 1, "confidence": 0.5}
        for at, word in enumerate(words)
    ]


def partial(start, settled, tentative):
    words = [each | {"settled": False} for each in timed(start, *(settled + tentative).split())]
    return {"type": "partial", "settled": settled, "tentative": tentative, "words": words}


def final(start, text, language="en", words=None):
    words = timed(start, *(words or text.split()))
    times = {"start": start, "end": words[-1]["end"]}
    return {"type": "final", **times, "text": text, "language": language, "words": words}


def ended(end, reason="pause"):
    return {"type": "utterance_end", "start": 0, "end": end, "reason": reason}


STARTED, SILENCE = {"type": "speech_started", "start": 1}, {"type": "silence"}


def translate(query, *messages):
    theirs = options(query)
    writer = ResultWriter(theirs, "whisper-tiny", theirs.our_language)
    sent = [each for message in collected(messages) for each in writer.translate(message)]
    return [strictly(getattr(types, f"ListenV1{each['type']}"), json.dumps(each)) for each in sent]


def outline(result):
    text = result.channel.alternatives[0].transcript
    return text, result.start, result.duration, result.is_final, result.speech_final


def test_finals_tile_the_stream_and_only_the_last_of_a_turn_ends_it():
    results = translate(
        "interim_results=true&punctuate=true",
        *(STARTED, partial(1, "Well,", " I"), final(1, "Well, I do"), ended(4.5, "length")),
        *(partial(5, "", "not"), final(5, "not."), ended(7)),
        *(partial(8, "", "Hm"), partial(8, "", ""), ended(9.5)),
    )
    assert [*map(outline, results)] == [
        ("Well, I", 0, 3, False, False),
        ("Well, I do", 0, 4.5, True, False),
        ("not", 4.5, 1.5, False, False),
        ("not.", 4.5, 2.5, True, True),
        ("Hm", 7, 2, False, False),
        ("", 7, 0, False, False),
        ("", 7, 2.5, True, True),
    ]


def test_by_default_only_finals_come_and_they_are_bare():
    gap = {"type": "gap", "start": 0, "end": 1}
    warning = {"type": "warning", "code": "waiting_for_slot", "message": ""}
    messages = warning, STARTED, partial(1, "", "No"), final(1, "No, Ada's."), gap, ended(4)
    (result,) = translate("", *messages)
    (best,) = result.channel.alternatives
    assert (best.transcript, best.confidence, best.languages) == ("no ada's", 0.5, None)
    assert [(each.word, each.punctuated_word) for each in best.words] == [
        ("no", None),
        ("ada's", None),
    ]


def test_without_interim_results_an_empty_partial_is_written_only_during_a_wait_for_a_slot():
    empty, waiting = partial(0, "", ""), {"type": "warning", "code": "waiting_for_slot"}
    assert translate("", STARTED, empty) == []
    sent = translate("", waiting, empty, empty, STARTED, empty)
    assert [*map(outline, sent)] == [("", 0, 0, True, False)] * 2


def test_without_endpointing_no_result_ends_a_turn():
    results = translate("endpointing=false", final(0, "a"), ended(2), ended(3, "finalize"))
    flags = [(each.is_final, each.speech_final, each.from_finalize) for each in results]
    assert flags == [(True, False, False), (True, False, True)]


def test_an_utterance_in_two_languages_is_one_result():
    chinese = final(2, "你好吗？", "zh", ["你", "好", "吗？"])
    (result,) = translate(
        "language=multi&smart_format=true", final(0, "Say it:"), chinese, ended(6)
    )
    (best,) = result.channel.alternatives
    assert (best.transcript, best.languages) == ("Say it: 你好吗？", ["zh", "en"])
    last = best.words[-1]
    assert (last.word, last.punctuated_word, last.language) == ("吗", "吗？", "zh")


def test_utterance_end_follows_only_words():
    messages = STARTED, final(1, "a b"), ended(3.5), SILENCE, STARTED, ended(9), SILENCE
    sent = translate("vad_events=true&utterance_end_ms=1000", *messages)
    kinds = ["SpeechStarted", "Results", "UtteranceEnd", "SpeechStarted", "Results"]
    assert [each.type for each in sent] == kinds
    assert (sent[0].timestamp, sent[2].last_word_end) == (1, 3)


def test_speech_that_is_left_out_is_reported():
    warning = {"type": "warning", "code": "unsupported_language", "message": "It is Thai."}
    (error,) = translate("language=multi", warning)
    assert (error.variant, error.description) == ("unsupported_language", "It is Thai.")
