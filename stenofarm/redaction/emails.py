"""The `email` policy: addresses that are written, said with "at" and "dot", or spelled."""

import re
from collections.abc import Iterator
from itertools import pairwise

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
from stenofarm.redaction.spelling import dictated_runs, is_spelling, may_be_spelled
from stenofarm.transcript.types import Entity

_SEPARATORS = word_set("dot period point underscore hyphen dash plus")
_PROVIDERS = word_set("""
    gmail googlemail hotmail outlook yahoo ymail icloud aol msn protonmail btinternet comcast gmx
""")
_TOP_LEVEL = word_set(
    "com org net edu gov co uk io ca au nz ie de fr eu us in info biz me ac ai calm"
)
_IN_DOMAINS = word_set("the my mail me live work")
_WRITTEN_DOMAIN = re.compile(r"(?:[\w-]+\.)+[a-z]{2,}")
_MENTION = re.compile(r"\be[ -]?mail")
_MAX_DOMAIN_WORDS = 24
_MAX_MAILBOX_WORDS = 60
_MAX_ANSWER_WORDS = 10


class Emails:
    entity: Entity = "email"

    def __init__(self) -> None:
        self._values = RememberedValues()

    def find(self, dialogue: Dialogue) -> Iterator[Tokens]:
        tokens = dialogue.content
        for at, token in enumerate(tokens):
            if "@" in token.word.text or token.bare == "at":
                yield _address_around(dialogue, at)
        yield from find_answers(dialogue, "email", _pick)

    def remember(self, value: Tokens) -> None:
        self._values.add(value)
        at_signs = [at for at, token in enumerate(value) if token.bare == "at"]
        mailbox = value[: at_signs[-1]] if at_signs else ()
        # A mailbox of one plain word, such as "sales", is too likely to be that word.
        if len(mailbox) > 1:
            self._values.add(mailbox)

    def find_repeats(self, dialogue: Dialogue) -> Iterator[Token]:
        return self._values.find(dialogue.content)


def _pick(reply: Reply) -> Tokens:
    tokens = reply.tokens
    spelled = [t for run in dictated_runs(tokens, True) if is_spelling(run, True) for t in run]
    sure = [t for t in tokens if t in spelled or t.bare in _SEPARATORS - {"point"} or _is_domain(t)]
    # A mailbox may be any words: "happy camper 22".
    is_mailbox = all(not t.is_common for t in tokens) or (len(tokens) > 1 and tokens[-1].digits)
    if reply.is_due and len(tokens) <= 3 and is_mailbox:
        return tokens
    if not sure:
        return ()
    # A recogniser often puts no full stop after a domain.
    if _is_domain(sure[-1]) and sure[-1].bare not in _PROVIDERS:
        tokens = tokens[: _suffix_end(tokens, tokens.index(sure[-1]) + 1)]
    is_address = len(tokens) <= _MAX_ANSWER_WORDS and any(
        sign.bare == "at" and _is_domain(domain) for sign, domain in pairwise(tokens)
    )
    if reply.is_due and is_address and not any(token.ends_clause for token in tokens[:-1]):
        return tokens
    is_mostly_value = not is_ordinary_talk(tokens, lambda t: t in sure or not t.is_common)
    if reply.is_due and is_mostly_value and sum(t.is_common and t not in sure for t in tokens) <= 3:
        return tokens
    parts = runs(tokens, lambda t: t in sure or not t.is_common or t.bare == "at")
    values = (trimmed(run, lambda t: t.bare != "at") for run in parts if set(run) & set(sure))
    return [token for value in values for token in value]


def _is_domain(token: Token) -> bool:
    is_written = _WRITTEN_DOMAIN.fullmatch(token.bare.rpartition("@")[2]) and not token.letters
    return token.bare in _PROVIDERS or bool(is_written) or "@" in token.word.text


def _address_around(dialogue: Dialogue, at: int) -> Tokens:
    """Return the address whose "at" or "@" is this token of the content, if there is one."""
    tokens = dialogue.content
    sign = tokens[at]
    mailbox, is_written, domain = sign.word.text.partition("@")
    end = _domain_end(tokens, at + 1)
    if is_written and _WRITTEN_DOMAIN.match(domain.lower()):
        end = _suffix_end(tokens, at + 1)
    elif end is None and not is_written:
        return ()
    start = _mailbox_start(tokens, at, is_begun=bool(is_written and mailbox))
    address = tokens[start : end or at + 1]
    if is_written:
        return address
    # "The slides are available at example.com" names a website.
    is_dictated = any(
        t.bare in _SEPARATORS or t.digits or t.letters or t.is_code or "." in t.bare
        for t in tokens[start:at]
    )
    has_provider = any(token.bare.partition(".")[0] in _PROVIDERS for token in address)
    is_announced = _MENTION.search(dialogue.before(sign, 40))
    is_whole_sentence = tokens[start].starts_sentence and address[-1].ends_sentence
    is_named = start < at and (tokens[at - 1].is_capitalised or is_whole_sentence)
    return (
        address if start < at and (is_dictated or has_provider or is_announced or is_named) else ()
    )


def _domain_end(tokens: Tokens, start: int) -> int | None:
    """Return where a domain that begins at `start` ends, or None if none does."""
    words = 0
    for at in range(start, min(start + _MAX_DOMAIN_WORDS, len(tokens))):
        token, after = tokens[at], text_of(tokens[at + 1 : at + 2])
        if _is_domain(token):
            return _suffix_end(tokens, at + 1)
        if token.bare == "dot" and at > start and after in _TOP_LEVEL:
            return _suffix_end(tokens, at)
        if not may_be_spelled(token):
            words += 1
            if words > 4 or (token.is_common and token.bare not in _IN_DOMAINS and after != "dot"):
                break
    return None


def _suffix_end(tokens: Tokens, end: int) -> int:
    """Move the end of a domain over "dot co dot uk"."""
    while end < len(tokens):
        token = tokens[end]
        if token.bare == "dot" and end + 1 < len(tokens):
            end += 2
        elif token.letters or (token.bare in _TOP_LEVEL and not token.is_common):
            end += 1
        else:
            break
    return end


def _mailbox_start(tokens: Tokens, start: int, is_begun: bool) -> int:
    """Move the start of an address back over its mailbox. `is_begun` if part is at `start`."""
    # Up to two words, such as "john smith", may have no separator.
    first, spare_words = start, 0 if is_begun else 2
    for at in range(start - 1, max(start - _MAX_MAILBOX_WORDS, 0) - 1, -1):
        token, following = tokens[at], tokens[at + 1]
        if following.word.start - token.word.end > MAX_PAUSE_SECONDS:
            break
        is_separated = token.bare in _SEPARATORS or following.bare in _SEPARATORS
        is_dotted = token.word.text.endswith(".") and not token.ends_sentence
        is_symbol = token.letters or token.illustrates or token.digits or token.is_code
        is_misheard_letter = token.is_common and may_be_spelled(token)
        is_beyond = first > at + 1 or (token.ends_sentence and (is_begun or first < start))
        if is_separated or is_dotted or (is_symbol and not (is_begun and is_beyond)):
            first = at
        elif is_misheard_letter:
            # It counts if more of the mailbox comes before it, or if it is "a" or "I".
            first -= len(token.bare) == 1 and first == at + 1 and bool(following.letters)
        elif token.is_common or is_beyond or not spare_words:
            break
        else:
            first, spare_words = at, spare_words - 1
    return first
