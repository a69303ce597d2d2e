"""What a hearing with hotwords may change in the hearing without them."""

import pytest

from stenofarm.speech.backend import Generation
from stenofarm.speech.steering.respelling import distance, respelled
from stenofarm.speech.tokenizer import Vocabulary

HOTWORDS = ("Cosette", "Jean Valjean", "OpenAI", "Fauchelevent", "郭沫若", "Zoë", "C++")
PLAIN, STEERED = -1.0, -0.125


@pytest.fixture(scope="module")
def vocabulary(tiny_folder):
    return Vocabulary(tiny_folder)


def merge(vocabulary, plain, steered, logprobs=(PLAIN, STEERED)):
    def said(text, logprob):
        tokens = [*vocabulary.encode(text), vocabulary.controls["<|endoftext|>"]]
        return Generation(tokens, [logprob] * len(tokens), "stop", [[(t, logprob)] for t in tokens])

    return respelled(*map(said, (plain, steered), logprobs), HOTWORDS, vocabulary)


@pytest.mark.parametrize(
    ("plain", "steered", "merged"),
    [
        (" Kassette wore ivory", " Cosette wore ivery", " Cosette wore ivory"),
        (" I saw cause it.", " I saw Cosette.", " I saw Cosette."),
        (" It is cosset's.", " It was Cosette's.", " It was Cosette's."),
        (" John Valjean ran.", " Jean Valjean ran", " Jean Valjean ran."),
        (" Openai, he said.", " OpenAI, He Said", " OpenAI, he said."),
        ("他是郭莫弱的朋友", "她是郭沫若的朋友", "他是郭沫若的朋友"),
        (" I saw Kassette. She ran.", " I saw Cosette she ran", " I saw Cosette. She ran."),
        (" Ask Kassette now.", " Ask Cosette, now,", " Ask Cosette now."),
        (" Use C now.", " Use C++ now", " Use C++ now."),
        (" Ask Zoey now.", " Ask Zoë now.", " Ask Zoë now."),
    ],
    ids=ascii,
)
def test_a_hotword_replaces_what_it_was_misheard_as(vocabulary, plain, steered, merged):
    said = merge(vocabulary, plain, steered)
    assert vocabulary.decode(said.tokens) == merged
    assert said.alternatives == [[step] for step in zip(said.tokens, said.logprobs, strict=True)]
    assert set(said.logprobs) == {PLAIN, STEERED}


@pytest.mark.parametrize(
    ("plain", "steered"),
    [
        (" We walked along the river.", " Cosette, Jean Valjean, OpenAI, Fauchelevent"),
        (" you", " Fauchelevent"),
        (" Thank you.", " Cosette."),
        (" And then.", " And Cosette then."),
        (" So cosset left.", " So Cosette, Cosette, Cosette, Cosette left."),
        (" A whole sentence.", ""),
    ],
    ids=["echo", "noise", "unlike", "insertion", "loop", "nothing"],
)
def test_nothing_else_gets_in(vocabulary, plain, steered):
    said = merge(vocabulary, plain, steered)
    assert (vocabulary.decode(said.tokens), set(said.logprobs)) == (plain, {PLAIN})


@pytest.mark.parametrize("logprobs", [(-9, -3), (0, -1)], ids=["unlikely", "outbid"])
def test_a_hotword_that_only_the_boost_believes_in_stays_out(vocabulary, logprobs):
    assert len(vocabulary.encode(" Cosette")) == 2
    said = merge(vocabulary, " The gazette came.", " The Cosette came.", logprobs)
    assert vocabulary.decode(said.tokens) == " The gazette came."


@pytest.mark.parametrize(
    ("text", "edits"), [("xxabcdxx", 0), ("xabxcdx", 1), ("xacdx", 1), ("axxd", 2), ("", 4)]
)
def test_a_terms_distance_is_to_the_nearest_part_of_a_text(text, edits):
    assert distance("abcd", text) == edits / 4
