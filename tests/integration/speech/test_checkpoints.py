"""Checkpoints laid out as others publish them, made from whisper-tiny."""

import json

import pytest

from stenofarm.audio.pcm import to_floats
from stenofarm.errors import FarmError
from stenofarm.speech.families.whisper.settings import WhisperSettings, choose_heads
from stenofarm.speech.loading import load_recogniser
from stenofarm.speech.recogniser import RecognitionOptions
from tests.support import media


@pytest.fixture
def folder(tiny_folder, tmp_path):
    (tmp_path / "model.safetensors").symlink_to(tiny_folder / "model.safetensors")
    for name in ("config.json", "generation_config.json", "tokenizer.json"):
        (tmp_path / name).write_bytes((tiny_folder / name).read_bytes())
    return tmp_path


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def split_tokenizer(folder, rename=lambda added: added):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    (folder / "tokenizer.json").unlink()
    merges = [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]]
    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    (folder / "vocab.json").write_text(json.dumps(tokenizer["model"]["vocab"]))
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *merges]), encoding="utf-8")
    (folder / "added_tokens.json").write_text(json.dumps(rename(added)))


def transcribe(recogniser, language=None):
    return recogniser.transcribe([to_floats(media.speech())], RecognitionOptions(language))[0]


def test_an_old_fine_tune_without_generation_config_gives_the_same_words(tiny, folder):
    split_tokenizer(folder)
    (folder / "generation_config.json").unlink()
    words, expected = transcribe(load_recogniser(str(folder))).words, transcribe(tiny).words
    assert [word.text for word in words] == [word.text for word in expected]
    assert [word.end for word in words] == pytest.approx([w.end for w in expected], abs=3200)


def test_an_english_only_checkpoint_takes_no_other_language(folder):
    edit(folder / "generation_config.json", is_multilingual=False)
    recogniser = load_recogniser(str(folder))
    assert transcribe(recogniser).language_probabilities == {"en": 1.0}
    with pytest.raises(FarmError, match="does not know the language 'de'"):
        transcribe(recogniser, "de")


def test_control_tokens_move_up_for_the_extra_language_of_v3(folder):
    def add_cantonese(added):
        moved = {token: id + (id >= added["<|translate|>"]) for token, id in added.items()}
        moved["<|nospeech|>"] = moved.pop("<|nocaptions|>")
        return moved | {"<|yue|>": added["<|translate|>"]}

    before = WhisperSettings.read(folder, "v2")
    split_tokenizer(folder, add_cantonese)
    edit(folder / "config.json", vocab_size=51866)
    after = WhisperSettings.read(folder, "v3")
    assert (len(before.language_tokens), len(after.language_tokens)) == (99, 100)
    assert after.tasks == {task: token + 1 for task, token in before.tasks.items()}
    assert after.no_speech == before.no_speech + 1
    assert after.suppress[-1] == 51865


@pytest.mark.parametrize("language", ["<|hi|>", "Hindi", "hi"])
def test_a_fine_tune_keeps_its_own_language(folder, language):
    edit(folder / "generation_config.json", language=language)
    assert WhisperSettings.read(folder, "tuned").tuned_language == "hi"


def test_heads_that_a_distilled_checkpoint_lacks_are_not_used():
    heads = choose_heads(None, [(25, 6), (1, 2)], layers=2, heads_per_layer=20).heads
    assert heads == [(1, head) for head in range(20)]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: (folder / "model.safetensors").unlink(), "no model.safetensors"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "no tokenizer.json"),
        (lambda folder: (folder / "tokenizer.json").write_text("{}"), "tokenizer is broken"),
        (lambda folder: (folder / "config.json").write_text("{"), "not valid JSON"),
        (lambda folder: edit(folder / "config.json", model_type="bert"), "'bert'"),
        (lambda folder: edit(folder / "config.json", vocab_size="many"), "vocab_size"),
        (lambda folder: edit(folder / "config.json", vocab_size=1000), "vocabulary lacks"),
        (lambda folder: edit(folder / "config.json", decoder_layers=5), "layers.4"),
    ],
)
def test_a_broken_folder_is_refused_with_the_cause(folder, spoil, cause):
    spoil(folder)
    with pytest.raises(FarmError, match=cause) as refusal:
        load_recogniser(str(folder))
    assert refusal.value.code == "bad_checkpoint"


def test_a_missing_folder_is_unavailable(tmp_path):
    with pytest.raises(FarmError, match="nowhere") as refusal:
        load_recogniser(str(tmp_path / "nowhere"))
    assert refusal.value.code == "model_unavailable"
