"""The `name` policy: people's names, said or spelled."""

import re
from collections.abc import Iterator
from itertools import takewhile

from stenofarm.redaction import lexicon
from stenofarm.redaction.answers import Reply, find_answers, is_ordinary_talk
from stenofarm.redaction.dialogue import Dialogue, Token, Tokens
from stenofarm.redaction.passage import word_set
from stenofarm.redaction.spelling import dictated_runs, is_spelling, may_be_spelled, spelled_word
from stenofarm.transcript.types import Entity

_TITLES = word_set("mr mrs ms miss mx mister missus dr doctor professor prof sir dame")
_PARTICLES = word_set("van von de del della der den di da du la le al el bin ibn st mac mc")
# A name is sure to follow these,
_INTRODUCTION = re.compile(r"\b(?:mr|mrs|ms|mx|mister|missus|dr)\b")
# and may follow these.
_POSSIBLE_INTRODUCTION = re.compile(
    r"\b(?:miss|doctor|professor|this is|i'm|i am|it's|call me|(?:speaking|talking|through|speak)"
    r" (?:to|with)|hello|hi|dear|thanks|thank you|good (?:morning|afternoon|evening))\b"
)
_STATEMENT = re.compile(
    r"\b(?:(?:my|his|her|first|last|full|middle|family|maiden) name|surname)(?:'s| is| was)\b"
)
# A person's name before one of these is an eponym, such as "Crohn's disease".
_EPONYM_OF = word_set("disease syndrome palsy lymphoma sign test law act prize award")
_MAX_NAME_WORDS = 5


class Names:
    entity: Entity = "name"

    def __init__(self) -> None:
        self._words: set[str] = set()

    def find(self, dialogue: Dialogue) -> Iterator[Tokens]:
        yield from find_answers(dialogue, "name", _pick)
        yield from _recognised(dialogue)
        yield from _introduced(dialogue)
        yield from _spelled(dialogue)

    def remember(self, value: Tokens) -> None:
        spelled = [run for run in dictated_runs(value) if is_spelling(run, is_expected=True)]
        letters = {token for run in spelled for token in run}
        words = [token.stem for token in value if token not in letters and not token.is_common]
        words += [word for run in spelled for word in spelled_word(run).split()]
        self._words.update(word for word in words if len(word) > 1 and word not in _TITLES)

    def find_repeats(self, dialogue: Dialogue) -> Iterator[Token]:
        """Yield the remembered words, except where one is an ordinary word: "a brown envelope"."""
        known = {token.index for token in dialogue.tokens if token.stem in self._words}
        for index in sorted(known):
            token = dialogue.tokens[index]
            has_neighbour = index - 1 in known or index + 1 in known
            if token.is_common:
                is_name = token.is_capitalised
            else:
                is_name = (
                    token.word.text[:1].isupper() or has_neighbour or not token.is_in_dictionary
                )
            if is_name:
                yield token


def _pick(reply: Reply) -> Tokens:
    tokens = reply.tokens
    if not tokens:
        return ()
    spelled = [run for run in dictated_runs(tokens) if is_spelling(run, is_expected=True)]
    letters = [token for run in spelled for token in run]
    is_short = len(tokens) <= _MAX_NAME_WORDS
    if reply.is_due:
        if letters or all(map(may_be_spelled, tokens)):
            if (
                not is_ordinary_talk(tokens, lambda t: t in letters or not t.is_common)
                or not letters
            ):
                return tokens
        elif is_short and not is_ordinary_talk(tokens, _may_be_answer):
            return [token for token in tokens if token.bare not in _TITLES]
    elif 2 * len(letters) > len(tokens):
        return tokens
    if reply.is_due or reply.is_inline:
        name = _leading_name(tokens)
        # "The name appears on the card" names nobody.
        is_stated = _STATEMENT.search(reply.lead_in) or any(map(_looks_like_name, name[:1]))
        return [*name, *letters] if is_stated else letters
    # The surname may come as a sentence of its own.
    is_bare_name = len(tokens) <= 3 and all(_looks_like_name(token) for token in tokens)
    return tokens if is_bare_name else [t for run in spelled if is_spelling(run) for t in run]


def _may_be_answer(token: Token) -> bool:
    return not token.is_common or token.is_capitalised or token.bare in ("will", "may")


def _may_be_name(token: Token) -> bool:
    is_other = token.digits or token.is_code or token.bare in _TITLES or "@" in token.bare
    is_capitalised = token.is_capitalised and token.bare not in lexicon.BACKCHANNELS
    return (not token.is_common or is_capitalised) and not is_other


def _looks_like_name(token: Token) -> bool:
    is_calendar = token.bare in lexicon.WEEKDAYS or token.bare in lexicon.MONTH_NUMBERS
    is_marked = token.is_capitalised or not token.is_in_dictionary
    return token.is_person or (_may_be_name(token) and is_marked and not is_calendar)


def _leading_name(tokens: Tokens) -> Tokens:
    """Return the name that the tokens begin with, after any title."""
    name: list[Token] = []
    for token in tokens[: _MAX_NAME_WORDS + 2]:
        if token.bare in lexicon.HESITATIONS or (token.bare in _TITLES and not name):
            continue
        is_modal_name = token.bare in ("will", "may") and (token.ends_clause or not name)
        # Where the text has capitals, the name ends with them.
        has_ended = name and name[-1].is_capitalised and token.word.text.islower()
        if not (_may_be_name(token) or is_modal_name) or (has_ended and _is_plain_word(token)):
            break
        name.append(token)
        if token.ends_clause and len(token.bare) > 1:
            break
    return name


def _is_plain_word(token: Token) -> bool:
    return token.is_in_dictionary and token.bare not in _PARTICLES and not token.ends_clause


def _recognised(dialogue: Dialogue) -> Iterator[Tokens]:
    """Yield the names that the model found, with the rest of each, which it often misses."""
    for token in dialogue.tokens:
        if not token.is_person or token.bare in _TITLES:
            continue
        if token.is_common and not (token.is_capitalised or token.bare in ("will", "may")):
            continue
        after = dialogue.following(token, 2)
        if after and after[0].bare in _EPONYM_OF:
            continue
        name = [token]
        for each in after:
            is_surname = each.is_capitalised or (name[-1].word.text.islower() and len(name) == 1)
            if name[-1].ends_clause or name[-1].bare.endswith("'s") or not _may_be_name(each):
                break
            if each.bare in lexicon.WEEKDAYS or not (is_surname or each.bare in _PARTICLES):
                break
            name.append(each)
        yield name


def _introduced(dialogue: Dialogue) -> Iterator[Tokens]:
    for cue in dialogue.search(_INTRODUCTION):
        # The full stop of "Mr." may have ended the sentence.
        rest = dialogue.tokens[cue[-1].index + 1 :][: _MAX_NAME_WORDS + 2]
        yield _leading_name([token for token in rest if token.word.party == cue[0].word.party])
    for cue in dialogue.search(_POSSIBLE_INTRODUCTION):
        name = _leading_name(dialogue.following(cue[-1], _MAX_NAME_WORDS))
        if not name or any(token.is_place for token in name):
            continue
        after = dialogue.following(name[-1], 1)
        is_announced = bool(after) and after[0].bare in ("speaking", "calling", "here", "from")
        is_addressed = cue[-1].bare not in ("is", "i'm", "am", "it's")
        is_proper = name[0].is_capitalised and not name[0].is_common
        if _looks_like_name(name[0]) and (is_announced or (is_addressed and is_proper)):
            yield list(takewhile(_may_be_name, name))


def _spelled(dialogue: Dialogue) -> Iterator[Tokens]:
    """Yield every spelling, as most are of names. A sentence that is mostly one goes whole."""
    letters = {t for run in dictated_runs(dialogue.content) if is_spelling(run) for t in run}
    for sentence in dialogue.sentences:
        own = [token for token in sentence if token in letters]
        if own:
            yield _pick(Reply(sentence)) if _is_garbled_spelling(sentence, own) else own


def _is_garbled_spelling(sentence: Tokens, letters: Tokens) -> bool:
    others = [token for token in sentence if token not in letters]
    has_words = any((token.is_common and len(token.bare) > 3) or token.digits for token in others)
    return 2 * len(letters) > len(sentence) and not has_words
