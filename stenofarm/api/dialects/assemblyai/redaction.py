"""AssemblyAI's PII redaction: their options as ours, and our labels as theirs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple

from stenofarm.errors import FarmError
from stenofarm.options import Policy
from stenofarm.transcript.types import Entity, Segment


class _Coverage(NamedTuple):
    """Our policy that covers one of theirs, and what it calls the words that it finds."""

    policy: Policy
    entity: Entity


# Of those with one entity, the most general comes first.
_POLICIES = {
    "credit_card_number": _Coverage("card", "card_number"),
    "credit_card_expiration": _Coverage("card", "card_expiry"),
    "credit_card_cvv": _Coverage("card", "card_code"),
    "phone_number": _Coverage("phone", "phone"),
    "account_number": _Coverage("account", "account"),
    "banking_information": _Coverage("account", "account"),
    "drivers_license": _Coverage("account", "account"),
    "healthcare_number": _Coverage("account", "account"),
    "number_sequence": _Coverage("account", "account"),
    "passport_number": _Coverage("account", "account"),
    "us_social_security_number": _Coverage("account", "account"),
    "email_address": _Coverage("email", "email"),
    "person_name": _Coverage("name", "name"),
    "location_address": _Coverage("address", "address"),
    "location_address_street": _Coverage("address", "address"),
    "location_zip": _Coverage("address", "address"),
    "date_of_birth": _Coverage("birth_date", "birth_date"),
}
# More than they have, so that every one of theirs that is refused can be named.
MAX_POLICIES = 100


def our_policies(theirs: Sequence[str]) -> list[Policy]:
    """Return the policies that cover theirs, or refuse those that none covers."""
    if not theirs:
        message = f"redact_pii_policies: give one or more of {', '.join(_POLICIES)}."
        raise FarmError("invalid_option", message)
    if refused := dict.fromkeys(name[:100] for name in theirs if name not in _POLICIES):
        raise FarmError(
            "unsupported_option",
            f"redact_pii_policies: this farm cannot redact {', '.join(refused)}. Choose from "
            f"{', '.join(_POLICIES)}.",
        )
    return list(dict.fromkeys(_POLICIES[name].policy for name in theirs))


def their_policies(ours: Set[Policy]) -> list[str]:
    """Return their most general policy for each entity that ours mask."""
    general: dict[Entity, str] = {}
    for name, each in _POLICIES.items():
        if each.policy in ours:
            general.setdefault(each.entity, name)
    return list(general.values())


def entity_labels(request: Mapping[str, Any]) -> dict[Entity, str]:
    """Return their label for each entity, if the request chose `entity_name`.

    We do not tell kinds of account number or address apart. So such an entity is named after the
    policy that was asked for, or after the most general if several were.
    """
    if request.get("redact_pii_sub") != "entity_name":
        return {}
    labels = {}
    for entity in {each.entity for each in _POLICIES.values()}:
        names = [name for name, each in _POLICIES.items() if each.entity == entity]
        asked = [name for name in names if name in request["redact_pii_policies"]]
        labels[entity] = f"[{(asked if len(asked) == 1 else names)[0].upper()}]"
    return labels


class LabelRenamer:
    """Gives masked words their labels, such as [PERSON_NAME] for our [NAME]."""

    def __init__(self, labels: Mapping[Entity, str]) -> None:
        self._labels = labels
        # Ours and theirs, for each masked word so far.
        self._renamed: list[tuple[str, str]] = []

    def segments(self, segments: Iterable[Segment]) -> Iterator[Segment]:
        return map(self._rename, segments) if self._labels else iter(segments)

    def text(self, text: str) -> str:
        """Rename the labels in the whole text, once all of its segments have passed."""
        return _replace_in_order(text, self._renamed)

    def _rename(self, segment: Segment) -> Segment:
        words, renamed = [], []
        for word in segment.words:
            if theirs := word.redacted and self._labels.get(word.redacted):
                renamed.append((word.word, theirs))
                words.append(word.model_copy(update={"word": theirs}))
            else:
                words.append(word)
        self._renamed += renamed
        text = _replace_in_order(segment.text, renamed)
        return segment.model_copy(update={"words": words, "text": text})


def _replace_in_order(text: str, replacements: Iterable[tuple[str, str]]) -> str:
    """Replace one occurrence for each pair: one label of ours may stand for several of theirs."""
    parts, done = list[str](), 0
    for old, new in replacements:
        if (start := text.find(old, done)) >= 0:
            parts += text[done:start], new
            done = start + len(old)
    return "".join([*parts, text[done:]])
