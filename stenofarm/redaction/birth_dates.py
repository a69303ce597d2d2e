"""The `birth_date` policy: a date in any spoken form, where its context says whose birth it is."""

import re
from collections.abc import Iterator

from stenofarm.redaction import lexicon
from stenofarm.redaction.answers import Reply, find_answers, is_ordinary_talk
from stenofarm.redaction.dialogue import Dialogue, Token, Tokens, runs, trimmed
from stenofarm.redaction.passage import word_set
from stenofarm.transcript.types import Entity

# What stands between the parts of a date, with the digits that are misheard as words.
_JOINING = lexicon.HESITATIONS | word_set(
    "of the and in oh o slash dash stroke dot double to too for ate won year sorry"
)
_IDENTIFICATION = re.compile(r"\b(?:name|name's|security|verif\w+|identi\w+|data protection)\b")
_OTHER_DATE = re.compile(r"\b(?:when|date|day|since|until|on|from|by|expir\w+)\b")
_IDENTIFICATION_WORDS, _QUESTION_WORDS = 25, 12


class BirthDates:
    entity: Entity = "birth_date"

    def __init__(self) -> None:
        self._dates: set[tuple[int, ...]] = set()

    def find(self, dialogue: Dialogue) -> Iterator[Tokens]:
        yield from find_answers(dialogue, "birth_date", _pick)
        # Callers offer it unasked: "My name is Ann Lee, 4 May 1962."
        for date in _dates(dialogue.content):
            before = dialogue.before(date[0], _IDENTIFICATION_WORDS)
            cues = list(_IDENTIFICATION.finditer(before))
            is_identifying = cues and not _OTHER_DATE.search(before, cues[-1].end())
            if _is_full_date(date) and (is_identifying or _follows_name(dialogue, date)):
                yield date
        yield from (each for each in dialogue.sentences if _is_bare_date(dialogue, each))

    def remember(self, value: Tokens) -> None:
        self._dates.update(parts for date in _dates(value) if len(parts := _parts(date)) >= 2)

    def find_repeats(self, dialogue: Dialogue) -> Iterator[Token]:
        """Yield the dates that are a remembered one, or its day and month, in any order."""
        for date in _dates(dialogue.content) if self._dates else ():
            parts = _parts(date)
            is_specific = len(parts) >= 3 or (len(parts) == 2 and any(map(_is_month, date)))
            if is_specific and any(_agree(parts, known) for known in self._dates):
                yield from date


def _follows_name(dialogue: Dialogue, date: Tokens) -> bool:
    """Return whether a date comes right after a name. Without the NER model, it must be old."""
    at = date[0].index - 1
    at -= at > 0 and dialogue.tokens[at].bare == "the"
    if at < 0 or (name := dialogue.tokens[at]).bare in lexicon.WEEKDAYS:
        return False
    return name.is_person or (_is_old(date) and name.is_capitalised and not name.is_common)


def _is_bare_date(dialogue: Dialogue, sentence: Tokens) -> bool:
    """Return whether a sentence is an old date that no question explains."""
    is_date = all(_is_date_part(token) or _is_joining(token) for token in sentence)
    if not (is_date and _is_old(sentence) and _is_full_date(sentence)):
        return False
    return not _OTHER_DATE.search(dialogue.before(sentence[0], _QUESTION_WORDS))


def _is_old(date: Tokens) -> bool:
    return bool(re.search(r"(?:19\d|200)\d$", "".join(token.digits for token in date)))


def _pick(reply: Reply) -> Tokens:
    tokens = reply.tokens
    if reply.is_due and any(map(_is_date_part, tokens)):
        is_talk = is_ordinary_talk(tokens, lambda t: _is_date_part(t) or t.bare in ("of", "the"))
        if not is_talk and len(tokens) - _count_parts(tokens) <= 4:
            return tokens
    found: list[Token] = []
    for date in _dates(tokens):
        after = tokens[tokens.index(date[-1]) + 1 :][:1]
        if after and after[0].bare in lexicon.UNITS:
            continue
        has_month = any(_is_month(token) and token.bare != "may" for token in date)
        has_year = any(re.fullmatch(r"(?:19|20)\d\d", token.digits) for token in date)
        is_long = len("".join(token.digits for token in date)) >= 4 or _count_parts(date) >= 2
        is_whole = len(date) + 1 >= len(tokens) and (has_month or is_long or len(tokens) == 1)
        is_near = reply.is_due or (reply.is_inline and tokens.index(date[0]) <= 8)
        if (is_near and (has_month or has_year or is_long)) or is_whole or _is_full_date(date):
            found += date
    return found


def _dates(tokens: Tokens) -> Iterator[Tokens]:
    for run in runs(tokens, lambda token: _is_date_part(token) or _is_joining(token)):
        date = trimmed(run, lambda token: _is_date_part(token) or token.bare in ("oh", "o"))
        # "One more time" is no part of the date before it.
        if len(date) > 1 and date[-1].starts_sentence and not date[-1].ends_clause:
            date = trimmed(date[:-1], _is_date_part)
        if _count_parts(date) and [token.bare for token in date] not in (["may"], ["one"]):
            yield date


def _is_joining(token: Token) -> bool:
    return token.bare in _JOINING and not token.word.text.endswith("?")


def _is_month(token: Token) -> bool:
    return token.bare in lexicon.MONTH_NUMBERS


def _is_date_part(token: Token) -> bool:
    is_joined = token.is_code and any(part in lexicon.MONTH_NUMBERS for part in _split(token))
    return bool(token.digits) or _is_month(token) or is_joined


def _count_parts(tokens: Tokens) -> int:
    return sum(map(_is_date_part, tokens))


def _split(token: Token) -> list[str]:
    return re.findall(r"\d+|[a-z]+", token.bare)


def _is_full_date(date: Tokens) -> bool:
    parts = _parts(date)
    is_written = any(_is_month(t) or re.search(r"\d[/.-]\d+[/.-]\d", t.bare) for t in date)
    has_year = bool(re.search(r"(?:19|20)\d\d$", "".join(token.digits for token in date)))
    is_plausible = len(parts) == 3 and min(parts[:2]) <= 12 and max(parts[:2]) <= 31
    return is_plausible and (is_written or has_year)


def _parts(date: Tokens) -> tuple[int, ...]:
    """Return a date's numbers in the order said, with two digits for the year."""
    numbers: list[str] = []
    for at, token in enumerate(date):
        is_after_tens = at and date[at - 1].bare.endswith("ty") and len(token.digits) == 1
        if _is_month(token):
            numbers.append(lexicon.MONTH_NUMBERS[token.bare])
        elif is_after_tens and numbers:
            numbers[-1] = numbers[-1][:-1] + token.digits
        elif token.bare == "thousand" and numbers:
            numbers[-1] = "20"
        elif token.digits and token.bare != "hundred":
            numbers += re.findall(r"\d+", token.bare) or [token.digits]
    joined = "".join(numbers)
    if len(numbers) != 3 and len(joined) in (6, 8) and not any(map(_is_month, date)):
        numbers = [joined[:2], joined[2:4], joined[4:]]
    if len(numbers) == 4 and numbers[2] in ("19", "20"):
        del numbers[2]
    return tuple(int(number[-2:]) for number in numbers)


def _agree(some: tuple[int, ...], other: tuple[int, ...]) -> bool:
    shorter, longer = sorted((some, other), key=len)
    return sorted(shorter) == sorted(longer[: len(shorter)])
