"""What `model=auto` chooses, among the models that are being served."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

AUTO = "auto"
FamilyName = Literal["whisper", "qwen3"]

# Best first, by the error rates in Qwen3-ASR's technical report. A bare family stands for its
# other checkpoints.
_QWEN3 = ("qwen3-asr-1.7b", "qwen3-asr-0.6b", "qwen3")
_LARGE_WHISPERS = ("whisper-large-v3", "whisper-large-v3-turbo")
_SMALLER_WHISPERS = ("whisper-medium", "whisper-small", "whisper", "whisper-base", "whisper-tiny")

_WHERE_QWEN3_LEADS = (*_QWEN3, *_LARGE_WHISPERS, *_SMALLER_WHISPERS)
_WHERE_QWEN3_IS_WEAK = (*_LARGE_WHISPERS, *_SMALLER_WHISPERS, *_QWEN3)
_ELSEWHERE = (_QWEN3[0], *_LARGE_WHISPERS, *_QWEN3[1:], *_SMALLER_WHISPERS)
_RANKINGS: dict[str | None, tuple[str, ...]] = {
    **dict.fromkeys(("en", "yue", "zh"), _WHERE_QWEN3_LEADS),
    **dict.fromkeys(
        ("cs", "da", "el", "fa", "fi", "hu", "mk", "ro", "sv", "tl"), _WHERE_QWEN3_IS_WEAK
    ),
}


@dataclass(frozen=True)
class Profile:
    """A loaded model, and the codes of the languages that it transcribes."""

    model: str
    family: FamilyName
    languages: frozenset[str]
    # The short name that its content has, whatever `model` calls it. None for other weights.
    published_as: str | None = None
    translates: bool = False


def is_auto(option: str) -> bool:
    return option.strip().lower() == AUTO


def able(served: Collection[Profile], task: str, languages: Collection[str]) -> list[Profile]:
    """Give the models that can do the task, and know every one of the languages."""
    return [
        each
        for each in served
        if each.languages.issuperset(languages) and (task != "translate" or _translates(each))
    ]


def _translates(profile: Profile) -> bool:
    # A checkpoint for one language has no such task.
    return profile.translates and len(profile.languages) > 1


def best_for(language: str | None, served: Collection[Profile]) -> Profile | None:
    """Give None if no model knows the language. A recording without speech has no language."""
    ranking = _RANKINGS.get(language, _ELSEWHERE)
    knowing = [each for each in served if language is None or language in each.languages]
    return min(knowing, key=lambda each: _rank(each, ranking), default=None)


def best_whatever_the_language(served: Collection[Profile]) -> Profile | None:
    """Give None if the choice has to wait until the recording's language is known."""
    languages = {language for each in served for language in each.languages}
    winners = {best_for(language, served) for language in languages}
    return winners.pop() if len(winners) == 1 else None


def best_language_detector(served: Collection[Profile]) -> Profile:
    """The model to ask for a recording's language: it can only name one that it knows."""
    return min(served, key=lambda each: (-len(each.languages), _rank(each, _ELSEWHERE)))


def _rank(profile: Profile, ranking: tuple[str, ...]) -> tuple[int, bool, str]:
    """Of equals, one with a short name goes first, as a Qwen3 fine-tune ranks by its size."""
    name = profile.published_as if profile.published_as in ranking else profile.family
    return ranking.index(name), profile.model != name, profile.model
