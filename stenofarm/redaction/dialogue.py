"""A passage as tokens and sentences, which the rules for everything but long numbers share."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from stenofarm.redaction import lexicon
from stenofarm.redaction.passage import Passage, Word
from stenofarm.transcript.postprocess.numbers.english_words import CARDINALS, ORDINALS

_NUMBER_WORDS = CARDINALS | ORDINALS | {"nought": 0, "hundred": 100, "thousand": 1000}
_FIGURES = re.compile(r"\d[\d/.,:-]*(?:st|nd|rd|th)?")
_JOINED_LETTERS = re.compile(r"[^\W_](?:[-.]+[^\W_])+")
_QUANTITY = re.compile(r"[\d.,]+-?(?:s|k|x|[ap]\.?m|m[glm]|k[gm]|cm|[a-z-]{4,})")
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
# A value that is dictated in parts may pause for this long.
MAX_PAUSE_SECONDS = 8
# The most words in which a remembered value is sought.
_MAX_VALUE_WORDS = 40


@dataclass(eq=False, slots=True)
class Token:
    index: int
    word: Word
    bare: str
    starts_sentence: bool
    ends_sentence: bool
    # The letters that it surely spells: "k" for "K" or "kilo", and "kow" for "K-O-W".
    letters: str
    # The digits of a number, in figures or in words.
    digits: str
    # It is "as", "in" or "kilo" in "K as in kilo".
    illustrates: bool = False
    # The NER model's verdicts. They stay false if no policy needs the model.
    is_person: bool = False
    is_place: bool = False
    # It is an ordinary word too, as "brown" is.
    is_in_dictionary: bool = False

    @property
    def is_common(self) -> bool:
        return self.stem in lexicon.COMMON or self.bare in lexicon.COMMON or not self.bare

    @property
    def is_capitalised(self) -> bool:
        """Whether it has a capital that neither its place nor the pronoun "I" explains."""
        is_pronoun = self.bare.partition("'")[0] == "i"
        return self.word.text[:1].isupper() and not (self.starts_sentence or is_pronoun)

    @property
    def is_code(self) -> bool:
        """Whether it mixes letters and digits, as "SW1A" does, and is no quantity like "20mg"."""
        has_both = any(map(str.isdigit, self.bare)) and any(map(str.isalpha, self.bare))
        return has_both and not self.digits and not _QUANTITY.fullmatch(self.bare)

    @property
    def is_fragment(self) -> bool:
        """Whether it may be some spelled letters that the recogniser ran together."""
        if not self.bare.isalpha() or len(self.bare) == 1:
            return False
        if self.word.text.isupper():
            return len(self.bare) <= 5 and self.bare != "ok"
        return len(self.bare) <= 3 and not self.is_common and not self.digits

    @property
    def ends_clause(self) -> bool:
        return self.ends_sentence or self.word.text[-1:] in ",.;:?!"

    @property
    def symbols(self) -> str:
        """Its letters and digits, so that a value compares equal however it is said."""
        if self.illustrates or self.bare in ("dot", "at", "space", "hyphen", "dash", "underscore"):
            return ""
        return self.letters or self.digits or _NOT_ALPHANUMERIC.sub("", self.stem)

    @property
    def stem(self) -> str:
        return self.bare.removesuffix("'s")


Tokens = Sequence[Token]


class Dialogue:
    def __init__(self, passage: Passage) -> None:
        self.passage = passage
        self.sentences: list[list[Token]] = []
        for _, group in groupby(enumerate(passage.words), key=lambda pair: pair[1].sentence):
            words = list(group)
            first, last = words[0][0], words[-1][0]
            self.sentences.append(
                [_token(at, word, passage.bare[at], at == first, at == last) for at, word in words]
            )
        self.tokens = [token for sentence in self.sentences for token in sentence]
        _mark_illustrations(self.tokens)
        # Without the "okay" and "mm-hm" that a listener puts between the parts of a value.
        self.content = [t for each in self.sentences if not is_backchannel(each) for t in each]

    def search(self, pattern: re.Pattern[str]) -> Iterator[Tokens]:
        for match in self.passage.search(pattern):
            yield self.tokens[match.start : match.stop]

    def following(self, token: Token, count: int) -> Tokens:
        """Return up to `count` tokens after this one in its sentence."""
        after = self.tokens[token.index + 1 : token.index + 1 + count]
        return [each for each in after if each.word.sentence == token.word.sentence]

    def before(self, token: Token, count: int) -> str:
        """Return up to `count` bare words before this token, whoever said them."""
        return text_of(self.tokens[max(token.index - count, 0) : token.index])


class RememberedValues:
    """Finds values again in any division into words: "SW1A 1AA" in "S W one A one A A"."""

    def __init__(self) -> None:
        self._values: set[str] = set()
        self._prefixes: set[str] = set()

    def add(self, value: Tokens) -> None:
        symbols = "".join(token.symbols for token in value)
        # Anything shorter would match by chance.
        is_specific = len(symbols) >= 5 and not all(token.is_common for token in value)
        if is_specific and len(value) <= _MAX_VALUE_WORDS:
            self._values.add(symbols)
            self._prefixes.update(symbols[:length] for length in range(1, len(symbols) + 1))

    def find(self, tokens: Tokens) -> Iterator[Token]:
        for start, first in enumerate(tokens if self._values else ()):
            symbols = ""
            for end in range(start, min(start + _MAX_VALUE_WORDS, len(tokens))):
                symbols += tokens[end].symbols
                if symbols not in self._prefixes:
                    break
                if symbols in self._values and tokens[end].symbols:
                    yield first
                    yield from tokens[start + 1 : end + 1]


def text_of(tokens: Iterable[Token]) -> str:
    return " ".join(token.bare for token in tokens)


def is_backchannel(sentence: Tokens) -> bool:
    return all(token.bare in lexicon.BACKCHANNELS for token in sentence)


def runs(tokens: Tokens, belongs: Callable[[Token], object]) -> Iterator[list[Token]]:
    """Yield the longest runs of tokens that belong, without a long pause."""
    run: list[Token] = []
    for token in tokens:
        is_member = belongs(token)
        if run and (not is_member or token.word.start - run[-1].word.end > MAX_PAUSE_SECONDS):
            yield run
            run = []
        if is_member:
            run.append(token)
    if run:
        yield run


def trimmed(tokens: Tokens, keeps: Callable[[Token], object]) -> Tokens:
    """Return the tokens from the first to the last that `keeps` accepts."""
    kept = [at for at, token in enumerate(tokens) if keeps(token)]
    return tokens[kept[0] : kept[-1] + 1] if kept else ()


def _token(index: int, word: Word, bare: str, starts_sentence: bool, ends_sentence: bool) -> Token:
    digits = _digits(bare)
    letters = "" if digits else _letters(bare)
    return Token(index, word, bare, starts_sentence, ends_sentence, letters, digits)


def _letters(bare: str) -> str:
    if len(bare) == 1:
        return bare if bare.isalpha() and bare not in "ai" else ""
    if _JOINED_LETTERS.fullmatch(bare) and bare not in ("a.m", "p.m", "e.g", "i.e"):
        letters = _NOT_ALPHANUMERIC.sub("", bare)
        # "I-I-I" is a stammer.
        return letters if set(letters) - set("ai") else ""
    return lexicon.NATO.get(bare, "")


def _digits(bare: str) -> str:
    if _FIGURES.fullmatch(bare):
        return "".join(filter(str.isdigit, bare))
    values = [_NUMBER_WORDS.get(part) for part in bare.split("-")]
    known = [value for value in values if value is not None]
    if len(known) < len(values):
        return ""
    is_compound = len(known) == 2 and known[0] >= 20 and known[1] < 10
    return str(sum(known)) if is_compound else "".join(map(str, known))


def _mark_illustrations(tokens: Tokens) -> None:
    """Mark "K as in kilo" and "T for Tommy", whose first word is then surely a letter."""
    for at, token in enumerate(tokens):
        is_letter = len(token.bare) == 1 and token.bare.isalpha()
        letter = token.bare if is_letter else lexicon.LETTER_HOMOPHONES.get(token.bare)
        if not letter or token.illustrates:
            continue
        after = tokens[at + 1 : at + 4]
        if text_of(after[:2]) in ("as in", "like in", "as for"):
            phrase = after
        elif is_letter and text_of(after[:1]) in ("for", "like", "as"):
            phrase = after[:2]
        else:
            continue
        example = phrase[-1]
        if len(phrase) > 1 and example.bare.startswith(letter) and not example.is_common:
            token.letters = letter
            for each in phrase:
                each.illustrates, each.letters = True, ""
