"""How a job wants its words written."""

from dataclasses import dataclass

from msgspec.structs import replace

from stenofarm.options import ChineseLocale
from stenofarm.transcript.chunks import PlacedWord, relabelled
from stenofarm.transcript.numbers.digits import with_digits
from stenofarm.transcript.orthography import respelled
from stenofarm.transcript.unpunctuated import without_punctuation


@dataclass(frozen=True)
class Wording:
    punctuate: bool = True
    itn: bool = False
    # The user's own text, which takes the place of the recognised words.
    script: str | None = None
    is_translation: bool = False
    verbatim: bool = False
    chinese_locale: ChineseLocale | None = None
    hotwords: tuple[str, ...] = ()

    def respelled(self, texts: list[str], language: str) -> list[str]:
        return respelled(texts, language, self.chinese_locale, self.hotwords)


def reworded(sentence: list[PlacedWord], wording: Wording) -> list[PlacedWord]:
    if wording.script is not None:
        return sentence
    source = sentence[0].source
    if wording.is_translation and source.language != "en":
        # Nobody said these words, so they have no true times.
        english = relabelled(source, "en", 1)
        sentence = [replace(word, source=english, estimated=True) for word in sentence]
    if wording.itn:
        sentence = with_digits(sentence)
    texts = [word.text for word in sentence]
    if (spelled := wording.respelled(texts, sentence[0].source.language)) != texts:
        sentence = [replace(word, text=text) for word, text in zip(sentence, spelled, strict=True)]
    return sentence if wording.punctuate else without_punctuation(sentence)
