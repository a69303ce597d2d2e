"""Loading and running the NER model. tests/full compares it with transformers."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from stenofarm import _engine
from stenofarm.catalog.models import NER_MODEL
from stenofarm.errors import FarmError
from stenofarm.redaction.ner import load_ner_model, locate_ner_model
from stenofarm.redaction.personal import finders

WORDS = ["I", "met", "Anna", "Kowalski", "in", "Leeds", "yesterday."]


@pytest.fixture
def copy(tmp_path):
    for file in locate_ner_model(NER_MODEL).iterdir():
        (tmp_path / file.name).symlink_to(file)
    return tmp_path


def test_threads_share_one_model_and_get_the_same_scores():
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(load_ner_model, [NER_MODEL] * 8))
        scores = list(pool.map(lambda model: model.score(WORDS), models))
    assert len(set(models)) == 1
    assert all(each == scores[0] for each in scores)


def test_a_sentence_longer_than_the_model_s_context_is_scored_to_its_end():
    words = WORDS * 80
    scores = dict(enumerate(load_ner_model(NER_MODEL).score(words)))
    assert {words[at] for at, each in scores.items() if each.person > 0.5} == {"Anna", "Kowalski"}
    assert scores[len(words) - 4].person > 0.5
    assert scores[len(words) - 2].place > 0.5


def test_words_without_tokens_score_nothing():
    assert load_ner_model(NER_MODEL).score(["", "\u200b"]) == [(0, 0), (0, 0)]


def test_only_names_and_addresses_need_the_model(tmp_path):
    assert finders({"email", "birth_date"}, str(tmp_path / "absent"))
    assert finders({"card"}, str(tmp_path / "absent")) == []
    with pytest.raises(FarmError, match="STENOFARM_NER_MODEL") as refusal:
        finders({"address"}, str(tmp_path / "absent"))
    assert refusal.value.code == "model_unavailable"


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"model_type": "bert"}, "not a DistilBERT"),
        ({"id2label": {"0": "NEGATIVE", "1": "POSITIVE"}}, "PER and LOC"),
        ({"id2label": {"first": "B-PER", "second": "B-LOC"}}, "PER and LOC"),
        ({"n_layers": 5}, "more layers"),
        ({"n_heads": 0}, "n_heads"),
    ],
)
def test_another_kind_of_checkpoint_is_refused(copy, change, problem):
    config = json.loads((copy / "config.json").read_bytes())
    (copy / "config.json").unlink()
    (copy / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(FarmError, match=problem) as refusal:
        load_ner_model(str(copy))
    assert refusal.value.code == "bad_checkpoint"


@pytest.mark.parametrize("name", ["tokenizer.json", "model.safetensors"])
def test_a_folder_that_is_repaired_loads(copy, name):
    (copy / name).rename(copy / "aside")
    with pytest.raises(FarmError, match=name):
        load_ner_model(str(copy))
    (copy / "aside").rename(copy / name)
    assert load_ner_model(str(copy)).score(WORDS)[2].person > 0.5


def test_the_engine_refuses_tokens_that_it_has_no_embedding_for(copy):
    network = _engine.DistilBert(copy, None)
    for tokens in ([], [101] * 513, [10**6]):
        with pytest.raises(ValueError, match="token"):
            network.logits(tokens)
