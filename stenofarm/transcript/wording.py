"""How a job wants its words written."""

from dataclasses import dataclass

from msgspec.structs import replace

from stenofarm.transcript.numbers.digits import with_digits
from stenofarm.transcript.placed import PlacedWord, relabelled
from stenofarm.transcript.unpunctuated import without_punctuation


@dataclass(frozen=True)
class Wording:
    punctuate: bool = True
    itn: bool = False
    # The user's own text, which takes the place of the recognised words.
    script: str | None = None
    is_translation: bool = False


def reworded(sentence: list[PlacedWord], wording: Wording) -> list[PlacedWord]:
    source = sentence[0].source
    if wording.is_translation and source.language != "en":
        # Nobody said these words, so they have no true times.
        english = relabelled(source, "en", 1)
        sentence = [replace(word, source=english, estimated=True) for word in sentence]
    if wording.itn:
        sentence = with_digits(sentence)
    return sentence if wording.punctuate else without_punctuation(sentence)
