"""The `address` policy: street addresses with their flats and towns, postcodes and ZIP codes.

A town or a country on its own is no address, unless it answers a question for one.
"""

import re
from collections.abc import Iterator

from stenofarm.redaction import lexicon
from stenofarm.redaction.answers import Reply, find_answers, is_ordinary_talk
from stenofarm.redaction.dialogue import (
    MAX_PAUSE_SECONDS,
    Dialogue,
    RememberedValues,
    Token,
    Tokens,
    runs,
    text_of,
    trimmed,
)
from stenofarm.redaction.passage import word_set
from stenofarm.redaction.spelling import dictated_runs, may_be_spelled
from stenofarm.transcript.types import Entity

_STREETS = word_set("""
    street st road rd avenue ave lane ln boulevard blvd crescent terrace parkway mews cul-de-sac
""")
# These are more often something else: "a 20 minute drive".
_POSSIBLE_STREETS = word_set("""
    drive dr close way court place square gardens grove park row hill green walk view rise circle
    trail highway plaza parade alley loop heights meadow meadows wharf quay gate end broadway
    ridge crossing pike vale croft approach mount fields yard path
""")
_UNITS = word_set("flat apartment apt unit suite floor building block")
_DIRECTIONS = word_set("north south east west northeast northwest southeast southwest ne nw se sw")
_BOX = re.compile(r"\b(?:p[ .]?o|post office) box\b")
_RESIDENCE = re.compile(
    r"\b(?:li(?:ve[sd]?|ving)|moved|house|home|staying|deliver\w*) (?:at|on|in|to)$"
)
_BEFORE_HOUSE_NUMBER = re.compile(
    r"\b(?:(?:i'm|we're|are|am|now|you|located|based) at|(?:it|them|that|going|sent|shipped) to)"
    r"(?: number)?$"
)
# In the United Kingdom and in Canada.
_POSTCODE = re.compile(r"[a-z]{1,2}\d[a-z\d]?\d[a-z]{2}|[a-z]\d[a-z]\d[a-z]\d")
# The same with a symbol or two misheard.
_GARBLED_POSTCODE = re.compile(r"[a-z]{1,4}\d[a-z\d]{1,5}[a-z]{1,3}")
_MAX_POSTCODE_WORDS = 24
_MAX_STREET_WORDS = 4
_MAX_TAIL_WORDS = 24


class Addresses:
    entity: Entity = "address"

    def __init__(self) -> None:
        self._values = RememberedValues()

    def find(self, dialogue: Dialogue) -> Iterator[Tokens]:
        yield from find_answers(dialogue, "address", _pick)
        yield from _streets(dialogue)
        yield from _numbered_places(dialogue)
        yield from _postcodes(dialogue)

    def remember(self, value: Tokens) -> None:
        """Remember its postcode, street and town, each of which may be said alone."""
        for run in dictated_runs(value, with_digits=True):
            self._values.add(run)
        for at, token in enumerate(value):
            if token.bare in _STREETS | _POSSIBLE_STREETS:
                if at and not value[at - 1].is_common:
                    self._values.add(value[at - 1 : at + 1])
            elif token.is_place and not token.is_in_dictionary:
                self._values.add([token])

    def find_repeats(self, dialogue: Dialogue) -> Iterator[Token]:
        return self._values.find(dialogue.content)


def _pick(reply: Reply) -> Tokens:
    tokens = reply.tokens
    sure = [token for token in tokens if _is_evidence(token)]
    if reply.is_due:
        if tokens and all(map(may_be_spelled, tokens)):
            return tokens
        if sure and not is_ordinary_talk(tokens, lambda t: t in sure or not t.is_common):
            return tokens
        if len(tokens) <= 3 and not is_ordinary_talk(tokens, lambda token: not token.is_common):
            return tokens
    for at in range(len(tokens)):
        end = _place_end(tokens, at)
        # After letters, the number is a postcode's.
        if end and not any(t.letters or t.is_code or t.is_fragment for t in tokens[:at]):
            return tokens[_unit_start(tokens, at) : _address_end(tokens, end)]
    if not reply.is_due and (value := _pick_unasked(tokens, sure)):
        return value
    found: list[Token] = []
    for run in runs(tokens, lambda t: t in sure or not t.is_common or may_be_spelled(t)):
        value = trimmed(run, lambda token: token in sure)
        symbols = sum(len(t.symbols) for t in value if t.digits or t.letters or t.is_code)
        is_quantity = any(token.bare in lexicon.UNITS for token in run)
        is_first = reply.is_inline and run[0] is tokens[0]
        if value and not is_quantity and (reply.is_due or is_first or symbols >= 4):
            found += run if is_first and run[-1].ends_sentence else _with_last_letters(value, run)
    return found


def _pick_unasked(tokens: Tokens, sure: Tokens) -> Tokens:
    """Return the value in a reply that is not due, if it is little else."""
    if sure and 2 * sum(t in sure or _is_filling(t) for t in tokens) > len(tokens) + 1:
        return trimmed(tokens, lambda token: not token.is_common or token in sure)
    is_all_value = all(token in sure or token.bare in ("oh", "one", "a") for token in tokens)
    return tokens if sure and is_all_value else ()


def _is_evidence(token: Token) -> bool:
    is_symbol = token.letters or token.illustrates or token.is_code
    is_number = token.digits and token.bare not in ("one", "first", "second")
    is_named = token.is_place or (token.is_capitalised and not (token.is_common or token.is_person))
    return bool(is_symbol or is_number or is_named or token.bare in _STREETS | _UNITS)


def _is_filling(token: Token) -> bool:
    return token.is_fragment or token.bare in ("a", "i", "one") or token.bare in _POSSIBLE_STREETS


def _with_last_letters(value: Tokens, run: Tokens) -> Tokens:
    """Extend a value over the doubtful letters that end it, as "A A" ends "SW1A 1AA"."""
    start, end = run.index(value[0]), run.index(value[-1]) + 1
    while start and _is_filling(run[start - 1]):
        start -= 1
    while end < len(run) and _is_filling(run[end]):
        end += 1
    return run[start:end]


def _streets(dialogue: Dialogue) -> Iterator[Tokens]:
    tokens = dialogue.content
    for at, token in enumerate(tokens):
        is_street = token.bare in _STREETS or token.bare in _POSSIBLE_STREETS
        if is_street and (start := _street_start(dialogue, at)) is not None:
            yield tokens[_unit_start(tokens, start) : _address_end(tokens, at + 1)]
    for cue in dialogue.search(_BOX):
        after = tokens.index(cue[-1]) + 1
        if after < len(tokens) and tokens[after].digits:
            yield [*cue, *tokens[after : _address_end(tokens, after)]]


def _numbered_places(dialogue: Dialogue) -> Iterator[Tokens]:
    """Yield addresses without a word for a street, by what is around them: "at 7 The Maltings"."""
    tokens = dialogue.content
    for at, token in enumerate(tokens):
        if name_end := _place_end(tokens, at):
            end, before = _address_end(tokens, name_end), dialogue.before(token, 3)
            tail = tokens[name_end:end]
            has_tail = any(t.bare in _UNITS for t in tail) or any(_exact_postcodes(tail))
            if has_tail or _RESIDENCE.search(before) or _BEFORE_HOUSE_NUMBER.search(before):
                yield tokens[_unit_start(tokens, at) : end]


def _place_end(tokens: Tokens, at: int) -> int | None:
    """Return where the capitalised name after a house number ends, if this token is one."""
    if tokens[at].ends_clause or not _is_house_number(tokens, at):
        return None
    end = at + 1
    for token in tokens[end : end + _MAX_STREET_WORDS]:
        is_calendar = token.bare in lexicon.MONTH_NUMBERS or token.bare in lexicon.WEEKDAYS
        if is_calendar or token.bare in lexicon.UNITS or not token.is_capitalised:
            break
        end += 1
        if token.ends_clause:
            break
    return end if not all(token.is_common for token in tokens[at + 1 : end]) else None


def _street_start(dialogue: Dialogue, at: int) -> int | None:
    """Return where the address begins whose street ends at `at`, or None if it is no address."""
    tokens, start = dialogue.content, at
    while start and at - start < _MAX_STREET_WORDS and _may_name_street(tokens[start - 1]):
        start -= 1
    name = tokens[start:at]
    if not name or any(token.bare in lexicon.UNITS for token in name):
        return None
    is_marked = all(t.is_capitalised or not t.is_in_dictionary for t in name[-1:])
    if tokens[at].bare not in _STREETS and not (tokens[at].is_capitalised or is_marked):
        is_lower_case = not any(
            map(str.isupper, "".join(t.word.text for t in tokens[max(start - 3, 0) : at]))
        )
        if not (is_lower_case and tokens[at].ends_clause):
            return None
    first = start
    while first and _is_house_number(tokens, first - 1):
        first -= 1
    if first < start or _RESIDENCE.search(dialogue.before(tokens[start], 2)):
        return first
    return None


def _may_name_street(token: Token) -> bool:
    is_ordinal = bool(token.digits) and token.bare.endswith(("st", "nd", "rd", "th"))
    is_word = not (token.digits or token.is_code or token.is_common)
    is_name = is_word or is_ordinal or token.bare in ("new", "old") or token.is_capitalised
    is_number = bool(token.digits or token.is_code) and not is_ordinal
    return is_name and not is_number and (not token.ends_clause or token.bare in ("st", "n", "s"))


def _is_house_number(tokens: Tokens, at: int) -> bool:
    token = tokens[at]
    follows_number = at > 0 and bool(tokens[at - 1].digits)
    is_inner = (
        follows_number and token.bare in ("a", "oh", "and") and not tokens[at - 1].ends_clause
    )
    is_amount = token.word.text[0] in "$£€" or "%" in token.word.text
    return bool(token.digits or token.is_code or is_inner) and not is_amount


def _unit_start(tokens: Tokens, start: int) -> int:
    """Move the start of an address back over "flat 2"."""
    for back in (1, 2, 3):
        if start >= back and tokens[start - back].bare in _UNITS:
            return start - back
    return start


def _address_end(tokens: Tokens, end: int) -> int:
    """Move the end of an address over its flat, town, state and postcode."""
    for at in range(end, min(end + _MAX_TAIL_WORDS, len(tokens))):
        token, previous = tokens[at], tokens[at - 1]
        if at > end + 1 or token.word.start - previous.word.end > MAX_PAUSE_SECONDS:
            break
        if token.bare in lexicon.WEEKDAYS or token.bare in lexicon.MONTH_NUMBERS:
            break
        is_named = token.is_capitalised or not token.is_in_dictionary
        is_town = token.is_place or (is_named and token.bare.isalpha() and not token.is_common)
        is_quantity = text_of(tokens[at + 1 : at + 2]) in lexicon.UNITS or previous.bare == "in"
        is_suffix = token.bare in ("a", "oh") and previous.digits
        is_symbol = token.digits or token.is_code or token.letters or is_suffix
        if is_town or token.bare in _UNITS | _DIRECTIONS or (is_symbol and not is_quantity):
            end = at + 1
        elif token.bare not in ("in", "number", "new", *lexicon.HESITATIONS):
            break
    return end


def _postcodes(dialogue: Dialogue) -> Iterator[Tokens]:
    for run in dictated_runs(dialogue.content, with_digits=True):
        yield from _exact_postcodes(run)
    for sentence in dialogue.sentences:
        if _is_garbled_postcode(sentence):
            yield sentence
        # A ZIP code is any five digits, and so counts only after its town or state.
        for at, token in enumerate(sentence[1:], 1):
            if re.fullmatch(r"\d{5}(?:-\d{4})?", token.bare) and sentence[at - 1].is_place:
                start = at - 1
                while start and sentence[start - 1].is_place:
                    start -= 1
                yield sentence[start : at + 1]


def _exact_postcodes(run: Tokens) -> Iterator[Tokens]:
    for start, first in enumerate(run):
        symbols = ""
        for end in range(start, min(start + _MAX_POSTCODE_WORDS, len(run))):
            token = run[end]
            repeats = 2 if end > start and run[end - 1].bare == "double" else 1
            symbols += _postcode_symbols(token) * repeats
            if len(symbols) > 7 or not symbols:
                break
            is_prose = first.bare in lexicon.LETTER_HOMOPHONES and len(first.bare) > 1
            if _POSTCODE.fullmatch(symbols) and token.bare not in lexicon.UNITS and not is_prose:
                is_last_word = len(token.bare) > 1 and token.is_common and not token.illustrates
                if (not is_last_word or token.ends_sentence) and _has_sure_letter(
                    run[start : end + 1]
                ):
                    yield run[start : end + 1]


def _postcode_symbols(token: Token) -> str:
    if token.bare in lexicon.SPELLING_WORDS or token.bare in lexicon.HESITATIONS - {"er"}:
        return ""
    if token.bare == "oh":
        return "0"
    is_homophone = token.bare in lexicon.LETTER_HOMOPHONES and not token.word.text.isupper()
    return (
        lexicon.LETTER_HOMOPHONES[token.bare]
        if is_homophone and not token.illustrates
        else token.symbols
    )


def _has_sure_letter(tokens: Tokens) -> bool:
    return any(token.letters or token.is_code for token in tokens)


def _is_garbled_postcode(sentence: Tokens) -> bool:
    """Return whether a sentence is letters and digits, roughly in a postcode's order."""
    misheard = sum(not (t.digits or t.is_code or may_be_spelled(t)) for t in sentence)
    if (
        misheard > (len(sentence) >= 5)
        or not _has_sure_letter(sentence)
        or sentence[-1].bare in lexicon.UNITS
    ):
        return False
    symbols = "".join(
        _postcode_symbols(t) if t.digits or t.is_code or may_be_spelled(t) else t.bare[:1]
        for t in sentence
    )
    return len(symbols) >= 5 and bool(_GARBLED_POSTCODE.fullmatch(symbols))
