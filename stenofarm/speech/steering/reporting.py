"""Gives each word its tokens, and what else the model thought of writing there."""

from collections.abc import Sequence
from dataclasses import dataclass

from stenofarm.speech.backend import Generation
from stenofarm.speech.tokenizer import SpelledWord, Vocabulary
from stenofarm.transcript.types import Alternative, Token


@dataclass(frozen=True)
class _Reported(Generation):
    report: Sequence[Token] = ()


def reported(generation: Generation, count: int, vocabulary: Vocabulary) -> Generation:
    """Give a generation from which `tokens_of` can tell a word's tokens."""
    others = generation.alternatives if count else [()] * len(generation.tokens)
    report = [
        Token(
            token=vocabulary.label(token),
            id=token,
            logprob=logprob,
            alternatives=[
                Alternative(token=vocabulary.label(id), id=id, logprob=value)
                for id, value in likeliest[:count]
            ],
        )
        for token, logprob, likeliest in zip(
            generation.tokens, generation.logprobs, others, strict=True
        )
    ]
    return _Reported(**vars(generation), report=report)


def tokens_of(word: SpelledWord, generation: Generation) -> list[Token] | None:
    """Give None unless the job asked for them."""
    if not isinstance(generation, _Reported):
        return None
    return list(generation.report[word.tokens.start : word.tokens.stop])
