"""A live partial as two texts."""

from typing import NamedTuple

from stenofarm.speech.live import Partial


class Texts(NamedTuple):
    settled: str
    tentative: str


def texts_of(partial):
    words, count = [word.text for word in partial.result.words], partial.settled
    words[:1] = [word.lstrip() for word in words[:1]]
    return Texts("".join(words[:count]), "".join(words[count:]))


def step(decoder, samples):
    """Return a `PartialDecoder`'s next partial."""
    return Partial(0, decoder.step(samples), len(decoder.settled))
