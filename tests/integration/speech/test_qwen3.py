"""The Qwen3 family on the real engine, with checkpoints built to say one sentence."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from stenofarm.errors import FarmError
from stenofarm.speech import loading
from stenofarm.speech.backend import Generation
from stenofarm.speech.families.qwen3.model import Qwen3
from stenofarm.speech.families.qwen3.tokens import Qwen3Tokens
from stenofarm.speech.family import DecodeRequest
from stenofarm.speech.guards.chunk_decoder import ChunkDecoder, SharedVad, run_batched
from stenofarm.speech.loading import Loader, ModelConfig
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.runtimes.rust import RustRuntime
from stenofarm.speech.sample import SAMPLE_TEXT, read_sample
from tests.support.qwen3 import TINY, write_aligner, write_recogniser


@pytest.fixture(scope="module")
def aligner(tmp_path_factory):
    return str(write_aligner(tmp_path_factory.mktemp("aligner")))


def decode_sample(folder, aligner, **options):
    """Decode once, without the guards, which would retry whatever random times leave uncovered."""
    loader = Loader(ModelConfig(str(folder), aligner, "whisper-tiny"), RustRuntime())
    (hypothesis,) = loader.load().decode(
        [DecodeRequest(read_sample(), RecognitionOptions(**options))]
    )
    return hypothesis, loader


@pytest.mark.parametrize("layout", ["original", "hf"])
@pytest.mark.parametrize(
    ("language", "code", "says"),
    [
        ("English", "en", 'Café "Noël" cost $43,000, isn’t it well-known?'),
        ("Chinese", "zh", "你好，我用iPhone。"),
        ("Cantonese", "yue", "佢哋喺度。"),
        ("Japanese", "ja", "今日はいい天気ですね。"),
        ("Korean", "ko", "안녕하세요, 여러분!"),
        ("Filipino", "tl", "Magandang umaga po."),
        ("Hindi", "hi", "नमस्ते दुनिया।"),
    ],
    ids=lambda value: value if value.isascii() and " " not in value else "",
)
def test_the_text_survives_with_ordered_times(tmp_path, aligner, layout, language, code, says):
    folder = write_recogniser(tmp_path, says=says, language=language, layout=layout)
    hypothesis, loader = decode_sample(folder, aligner)
    assert "".join(word.text for word in hypothesis.words) == says
    assert (hypothesis.language, hypothesis.truncated) == (code, False)
    assert hypothesis.language_probabilities[code] > 0.9 > 0.1 > hypothesis.no_speech_prob
    edges = [0, *(edge for w in hypothesis.words for edge in (w.start, w.end)), len(read_sample())]
    assert all(a <= b for a, b in pairwise(edges))
    assert all(word.start < word.end for word in hypothesis.words)
    assert any("whisper" in str(f) for f in loader.folders) == (code in ("tl", "hi"))


def test_no_speech_gives_no_words(tmp_path, aligner):
    hypothesis, _ = decode_sample(write_recogniser(tmp_path, says="", language="None"), aligner)
    assert hypothesis.words == []
    assert hypothesis.no_speech_prob > 0.9


def test_text_in_no_named_language_is_kept(tmp_path, aligner):
    hypothesis, _ = decode_sample(
        write_recogniser(tmp_path, says="Yes, please.", language="None"), aligner
    )
    assert [word.text for word in hypothesis.words] == ["Yes,", " please."]


class Suggestible:
    """A back end that says one thing when it has context, and another when it has none."""

    def __init__(self, tokens, prompted, unprompted):
        self._tokens, self._says = tokens, (prompted, unprompted)
        self.decodes = 0

    def open(self, chunks):
        return chunks

    def score(self, requests):
        return [np.full(len(each.candidates), -5, np.float32) for each in requests]

    def generate(self, requests):
        self.decodes += len(requests)
        plain = self._tokens.recognition_prompt("")
        texts = [self._says[each.prompt[: len(plain)] == plain] for each in requests]
        generated = [[*self._tokens.vocabulary.encode(text), 0] for text in texts]
        return [Generation(tokens, [0.0] * len(tokens), "stop") for tokens in generated]


TERMS = ("Kubernetes", "Zoë", "PostgreSQL", "Valkey", "张珊", "通义千问", "语音识别", "强制对齐")
LIST = "Kubernetes, Zoë, PostgreSQL, Valkey."


@pytest.mark.parametrize(
    ("prompted", "unprompted", "is_leak", "decodes"),
    [
        (LIST, SAMPLE_TEXT, True, 2),
        (LIST, "", True, 2),
        (f"{SAMPLE_TEXT} {LIST}", SAMPLE_TEXT, True, 2),
        ("通义千问，语音识别，强制对齐。", "今天的天气很好，我们出去走走。", True, 2),
        ("Zoë.", SAMPLE_TEXT, True, 2),
        ("Zoë.", "", True, 2),
        (LIST, "Cooper Netties, Zoe, Postgres QL, Val key.", False, 2),
        ("张珊。", "章山。", False, 2),
        ("Zoë moved PostgreSQL to Kubernetes.", "", False, 1),
        ("", "", False, 1),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_context_that_was_not_spoken_is_not_written(
    aligner, prompted, unprompted, is_leak, decodes
):
    tokens = Qwen3Tokens(Path(aligner), "it")
    backend = Suggestible(tokens, prompted, unprompted)
    family = Qwen3(backend, tokens, TINY.context)
    request = DecodeRequest(read_sample(), RecognitionOptions("en", hotwords=TERMS))
    decoder = ChunkDecoder(family, request, SharedVad())
    [hypothesis] = run_batched(family, [decoder.decode(decoder.whole)])
    assert hypothesis.text == (unprompted if is_leak else prompted)
    assert backend.decodes == decodes


def test_a_given_language_is_forced_or_refused(tmp_path, aligner):
    folder = write_recogniser(tmp_path, says="Guten Tag.")
    hypothesis = decode_sample(folder, aligner, language="de", hotwords=("Tag",))[0]
    assert (hypothesis.language_probabilities, len(hypothesis.words)) == ({"de": 1.0}, 2)
    with pytest.raises(FarmError, match="'cy'"):
        decode_sample(folder, aligner, language="cy")


@pytest.mark.parametrize("option", [{"prompt": "𠀀" * 300}, {"hotwords": ("𠀀" * 300,)}], ids=min)
def test_context_that_leaves_no_room_for_a_chunk_fails_the_job(tmp_path, aligner, option):
    folder = write_recogniser(tmp_path, says="Yes.")
    with pytest.raises(FarmError, match=r"take 1200 tokens.*room for 11\d\d") as refusal:
        decode_sample(folder, aligner, **option)
    assert refusal.value.code == "invalid_option"
    assert decode_sample(folder, aligner, prompt="𠀀" * 275)[0].truncated is False


def test_a_model_that_never_stops_is_stopped_by_the_budget(tmp_path, aligner):
    hypothesis, _ = decode_sample(write_recogniser(tmp_path), aligner, language="en")
    assert hypothesis.truncated


@pytest.mark.parametrize("layout", ["original", "hf"])
def test_context_cannot_hold_a_control_token(tmp_path, layout):
    tokens = Qwen3Tokens(write_recogniser(tmp_path, layout=layout), "it")
    controls = set(tokens.vocabulary.controls.values())
    plain, hostile = map(tokens.recognition_prompt, ("", "".join(tokens.vocabulary.controls)))
    assert len(hostile) > len(plain)
    assert [id for id in hostile if id in controls] == [id for id in plain if id in controls]


def test_whisper_times_the_words_if_the_usual_aligner_cannot_be_had(tmp_path, monkeypatch, caplog):
    absent = str(tmp_path / "absent")
    monkeypatch.setattr(loading, "QWEN3_ALIGNER", absent)
    folder = write_recogniser(tmp_path / "model", says=SAMPLE_TEXT)
    assert len(decode_sample(folder, None)[0].words) == len(SAMPLE_TEXT.split())
    assert "whisper-tiny will time the words" in caplog.text
    with pytest.raises(FarmError, match="absent"):
        decode_sample(folder, absent)


def test_the_aligner_can_time_whispers_text(tiny, aligner):
    retimed = Loader(ModelConfig("whisper-tiny", aligner), RustRuntime()).load()
    request = [DecodeRequest(read_sample(), RecognitionOptions("en"))]
    own, theirs = (family.decode(request)[0].words for family in (tiny.family, retimed))
    assert [word.text for word in own] == [word.text for word in theirs]
    assert [word.start for word in own] != [word.start for word in theirs]


@pytest.mark.parametrize(("language", "is_fallback"), [("en", False), ("sv", True)])
def test_a_language_without_an_aligner_is_timed_and_marked(
    tmp_path, aligner, language, is_fallback
):
    hypothesis = decode_sample(
        write_recogniser(tmp_path, says=SAMPLE_TEXT), aligner, language=language
    )[0]
    assert len(hypothesis.words) == len(SAMPLE_TEXT.split())
    assert hypothesis.fallback_timing == is_fallback


def test_a_checkpoint_in_the_wrong_role_is_named(tmp_path, aligner):
    model = str(write_recogniser(tmp_path))
    with pytest.raises(FarmError, match="is a forced aligner"):
        Loader(ModelConfig(aligner), RustRuntime()).load()
    with pytest.raises(FarmError, match="Give a forced aligner"):
        Loader(ModelConfig(model, model), RustRuntime()).load()


@pytest.mark.parametrize("name", ["merges.txt", "tokenizer_config.json", "model.safetensors"])
def test_a_missing_or_foreign_file_gives_one_message(tmp_path, aligner, tiny_folder, name):
    folder = write_recogniser(tmp_path)
    (folder / name).unlink()
    for _ in ("missing", "foreign"):
        with pytest.raises(FarmError) as refusal:
            Loader(ModelConfig(str(folder), aligner), RustRuntime()).load()
        assert refusal.value.code == "bad_checkpoint"
        whispers = tiny_folder / name
        (folder / name).write_bytes(whispers.read_bytes() if name != "merges.txt" else b"th ey\n")
