"""The finder for names, addresses, birth dates and e-mail addresses: rules and a NER model."""

from collections.abc import Iterable, Iterator, Sequence, Set
from typing import Protocol

from stenofarm.options import Policy
from stenofarm.redaction.addresses import Addresses
from stenofarm.redaction.birth_dates import BirthDates
from stenofarm.redaction.dialogue import Dialogue, Token, Tokens
from stenofarm.redaction.emails import Emails
from stenofarm.redaction.names import Names
from stenofarm.redaction.ner import EntityScores, OnDownload, load_ner_model
from stenofarm.redaction.passage import Finder, Finding, Passage
from stenofarm.transcript.types import Entity

# Below a half, since a missed name costs more than a masked word.
_MIN_PERSON, _MIN_PLACE = 0.3, 0.5


class Rules(Protocol):
    """One policy's rules, with what they remember of one transcript."""

    entity: Entity

    def find(self, dialogue: Dialogue) -> Iterable[Tokens]: ...

    def remember(self, value: Tokens) -> None: ...

    def find_repeats(self, dialogue: Dialogue) -> Iterable[Token]: ...


class EntityModel(Protocol):
    """What the rules need of `ner.NerModel`."""

    def score(self, words: Sequence[str]) -> list[EntityScores]: ...

    def knows(self, word: str) -> bool: ...


# Where two find one word, the earlier names it: a street may be named after a person.
RULES: dict[Policy, type[Rules]] = {
    "email": Emails,
    "birth_date": BirthDates,
    "address": Addresses,
    "name": Names,
}


def finders(
    policies: Set[Policy], ner_model: str, on_download: OnDownload | None = None
) -> list[Finder]:
    """Return new finders for one transcript. The model is loaded only if a policy needs it."""
    rules = [each() for policy, each in RULES.items() if policy in policies]
    model = load_ner_model(ner_model, on_download) if policies & {"name", "address"} else None
    return [PersonalFinder(rules, model)] if rules else []


class PersonalFinder:
    def __init__(self, rules: Sequence[Rules], model: EntityModel | None) -> None:
        self._rules, self._model = rules, model
        # The last passage's, by sentence, since the next one overlaps it.
        self._scores: dict[tuple[str, ...], list[EntityScores]] = {}

    def find(self, passage: Passage) -> Iterator[Finding]:
        dialogue = self._read(passage)
        self._mark_entities(dialogue)
        taken: set[Token] = set()
        for rules in self._rules:
            values = [[t for t in value if t not in taken] for value in rules.find(dialogue)]
            for value in filter(None, values):
                rules.remember(value)
                taken.update(value)
                yield Finding(rules.entity, [token.index for token in value])

    def find_repeats(self, passage: Passage) -> Iterator[Finding]:
        dialogue = self._read(passage)
        for rules in self._rules:
            if indices := [token.index for token in rules.find_repeats(dialogue)]:
                yield Finding(rules.entity, indices)

    def _read(self, passage: Passage) -> Dialogue:
        dialogue = Dialogue(passage)
        if self._model:
            for token in dialogue.tokens:
                token.is_in_dictionary = self._model.knows(token.stem)
        return dialogue

    def _mark_entities(self, dialogue: Dialogue) -> None:
        if not (model := self._model):
            return
        earlier, self._scores = self._scores, {}
        for sentence in dialogue.sentences:
            if all(token.is_common and not token.is_capitalised for token in sentence):
                continue
            words = tuple(_truecased(token, model) for token in sentence)
            scores = self._scores.get(words) or earlier.get(words) or model.score(words)
            self._scores[words] = scores
            for token, score in zip(sentence, scores, strict=True):
                token.is_person = score.person >= _MIN_PERSON
                token.is_place = score.place >= _MIN_PLACE


def _truecased(token: Token, model: EntityModel) -> str:
    """Capitalise a word that the model knows only so. It misses most names in lower case."""
    is_proper = not (token.is_common or token.is_in_dictionary) and model.knows(token.stem.title())
    text = token.word.text
    return text[:1].upper() + text[1:] if is_proper else text
