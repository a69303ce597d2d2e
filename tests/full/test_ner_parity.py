"""The NER model in the Rust engine, in int8, against transformers in float32."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForTokenClassification, AutoTokenizer

from stenofarm import _engine
from stenofarm.catalog.models import NER_MODEL
from stenofarm.redaction.ner import load_ner_model, locate_ner_model

TEXTS = [
    "Okay.",
    "My name is Oluwaseun Adeyemi, and I live at 42 Elm Street in Springfield, Illinois.",
    "hi this is maria brown from the bank in leeds, is that mr o'neill",
    "Zoë Müller-Schmidt flew from São Paulo to 北京 for Acme Corp.",
    "That's K-O-W-A-L-S-K-I, at SW1A 1AA, and Dr. Patel has seen her twice. " * 12,
]
# The root mean square error of a text's logits, and the greatest error in any probability.
LOGIT_ERROR = 0.08
PROBABILITY_ERROR = 0.15


@pytest.fixture(scope="module")
def folder():
    return locate_ner_model(NER_MODEL)


@pytest.fixture(scope="module")
def reference(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForTokenClassification.from_pretrained(folder)

    @torch.no_grad()
    def run(text):
        inputs = tokenizer(text.split(), is_split_into_words=True, return_tensors="pt")
        return inputs, model(inputs["input_ids"]).logits[0]

    return run


@pytest.mark.parametrize("kernels", _engine.available_kernels())
def test_logits(folder, reference, kernels):
    network = _engine.DistilBert(folder, kernels)
    for text in TEXTS:
        inputs, expected = reference(text)
        actual = torch.from_numpy(network.logits(inputs["input_ids"][0].tolist()))
        error = (actual.softmax(-1) - expected.softmax(-1))[1:-1].abs().max()
        assert (actual - expected).square().mean().sqrt() < LOGIT_ERROR
        assert error < PROBABILITY_ERROR


@pytest.mark.parametrize("text", TEXTS[:-1])
def test_scores_of_words(reference, text):
    inputs, logits = reference(text)
    probabilities = logits.softmax(-1).numpy()
    expected = np.zeros((len(text.split()), 2))
    for at, (word, piece) in enumerate(zip(inputs.word_ids(), inputs.tokens(), strict=True)):
        if word is not None and piece[0].isalpha():
            person, place = probabilities[at, 1:3].sum(), probabilities[at, 5:7].sum()
            expected[word] = np.maximum(expected[word], [person, place])
    actual = load_ner_model(NER_MODEL).score(text.split())
    np.testing.assert_allclose(actual, expected, atol=PROBABILITY_ERROR)
