"""The arguments of the filters that come with the package."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints

_MAX_PHRASES = 1000
_MAX_PHRASE_CHARACTERS = 100
_MAX_STRENGTH = 10


def _normalise_phrase(phrase: str) -> str:
    if not any(map(str.isalnum, phrase)):
        raise ValueError("a phrase needs a letter or a digit")
    return " ".join(phrase.split())


_Phrase = Annotated[
    str, StringConstraints(max_length=_MAX_PHRASE_CHARACTERS), AfterValidator(_normalise_phrase)
]


class _Phrases(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    phrases: Annotated[tuple[_Phrase, ...], Field(max_length=_MAX_PHRASES, fail_fast=True)]


class Boost(_Phrases):
    strength: Annotated[float, Field(gt=0, le=_MAX_STRENGTH)] = 1.0


class Suppress(_Phrases):
    pass


SHIPPED: dict[str, type[Boost | Suppress]] = {"boost": Boost, "suppress": Suppress}
