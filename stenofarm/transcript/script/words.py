"""What the script and the recognised speech have in common: words that can be compared."""

import io
import re
import unicodedata
from array import array
from collections.abc import Iterator
from itertools import pairwise

from anyascii import anyascii

from stenofarm.text.unicode import DIALOGUE_DASH, has_sentence_mark, normalise_word, starts_word

# Ends the spelling of a number with a sign that is said as a word.
SIGN = "%"
_SIGNS = re.compile("[%％$€£¥₹°]")
# Books set these between words without a space.
_DASHES = ("—", "--")
_MOST_CLOSERS = 4
# No word is longer, and comparing a page without spaces would be slow.
_LONGEST_SPELLING = 64


class Lexicon:
    """Numbers words by their plain Latin spelling.

    That makes one word of its forms with and without accents, in either kana, and in simplified
    and traditional characters. Chinese characters that sound alike are one word too.
    """

    def __init__(self) -> None:
        self.spellings: list[str] = []
        self._by_text: dict[str, int] = {}
        self._by_spelling: dict[str, int] = {}

    def number(self, text: str) -> int:
        if (number := self._by_text.get(text)) is None:
            # Normalising is quadratic in a run of combining marks.
            letters = normalise_word(unicodedata.normalize("NFKC", text[: 4 * _LONGEST_SPELLING]))
            spelling = (normalise_word(anyascii(letters)) or letters or "?")[:_LONGEST_SPELLING]
            if not spelling.isalpha() and _SIGNS.search(text):
                spelling += SIGN
            number = self._by_spelling.setdefault(spelling, len(self.spellings))
            if number == len(self.spellings):
                self.spellings.append(spelling)
            self._by_text[text] = number
        return number


class Words:
    """A sequence of words, in 12 bytes each beside their text."""

    def __init__(self, lexicon: Lexicon) -> None:
        self.numbers = array("i")
        self._lexicon = lexicon
        self._spellings = lexicon.spellings
        self._offsets = array("q", [0])
        self._text = io.StringIO(newline="")

    def __len__(self) -> int:
        return len(self.numbers)

    def spelling(self, index: int) -> str:
        return self._spellings[self.numbers[index]]

    def spellings(self, start: int, stop: int) -> list[str]:
        return [self._spellings[number] for number in self.numbers[start:stop]]

    def letters(self, start: int, stop: int) -> int:
        return sum(map(len, self.spellings(start, stop)))

    def text(self, start: int, stop: int) -> str:
        """Give words as they were written, with the space before the first if it has one."""
        self._text.seek(self._offsets[start])
        return self._text.read(self._offsets[stop] - self._offsets[start])

    def _add(self, text: str) -> None:
        self.numbers.append(self._lexicon.number(text))
        self._offsets.append(self._offsets[-1] + self._text.write(text))


def split_words(line: str) -> list[str]:
    """Split at spaces and dashes, and unspaced scripts by character. The words join to give `line`.

    A mark that stands alone joins the word before it, or the next if it opens something.
    """
    starts: list[int] = []
    place, opening = 0, None
    for index, token in enumerate(line.split(" ")):
        for piece in _characters(f" {token}" if index else token):
            if any(map(str.isalnum, piece)):
                starts.append(place if opening is None else opening)
                opening = None
            elif opening is None and (_opens(piece) or _opens_dialogue(line, place)):
                opening = place
            place += len(piece)
    edges = [0, *starts[1:], len(line)] if starts else []
    return [line[start:stop] for start, stop in pairwise(edges)]


def _opens(mark: str) -> bool:
    last = mark[-1:] or " "
    return last in "¿¡$€£#" or unicodedata.category(last) in ("Ps", "Pi")


def _opens_dialogue(line: str, place: int) -> bool:
    """A dash between two sentences is the second's: "Yes. - No." """
    return (
        DIALOGUE_DASH.match(line, place + 1) is not None
        and has_sentence_mark(line[max(place - _MOST_CLOSERS, 0) : place])
        and not line[place + 2 : place + 4].lstrip().islower()
    )


def _characters(token: str) -> Iterator[str]:
    start = 0
    if not token.isascii() or "--" in token:
        # A dash before the first letter opens a line of dialogue.
        lead = next((index for index, each in enumerate(token) if each.isalnum()), len(token))
        for index in range(1, len(token)):
            before, character = token[index - 1], token[index]
            pair = before + character
            is_after_dash = index > lead and token.endswith(_DASHES, 0, index)
            is_letter = before != " " and starts_word(before, character)
            if (is_after_dash and character.isalnum()) or (is_letter and not _latin(pair)):
                yield token[start:index]
                start = index
    yield token[start:]


def _latin(pair: str) -> bool:
    """Full-width letters and digits stay together as the usual ones do."""
    plain = unicodedata.normalize("NFKC", pair)
    return plain.isascii() and plain.isalnum()
