"""How a job wants its words written."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Wording:
    punctuate: bool = True
    itn: bool = False
    # The user's own text, which takes the place of the recognised words.
    script: str | None = None
    # The words are English, whatever language they are labelled with.
    is_translation: bool = False
