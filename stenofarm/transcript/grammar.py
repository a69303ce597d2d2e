"""What decides where a sentence, cue or line may end: function words and abbreviations.

The abbreviation lists are yasbd's (https://github.com/speedyk-005/yasbd-lib), as ICU's cover few
languages and lack even German's "ca." and "bzw.". Its splitter is not used, as it sees only text.
Many listed abbreviations are also words ("weg", "pen"), and "57." is an ordinal or a number, so the
caller weighs a `FullStopBinding` against the pause after the full stop.
"""

import re
from dataclasses import dataclass
from enum import IntEnum
from functools import cache

from anyascii import anyascii

# These write "3." for "third".
_ORDINAL_LANGUAGES = frozenset(
    {"bs", "cs", "da", "de", "et", "eu", "fi", "fo", "hr", "hu", "is", "lb", "lv", "nn", "no"}
    | {"pl", "sk", "sl", "sr", "tr"}
)
# yasbd has no lists for these, and their neighbours' serve.
_BORROWED_LISTS = {"ca": "es", "gl": "pt", "lb": "de", "nn": "da", "no": "da"}
# A year has four digits, and is no ordinal. A day and a month may be written as one word.
_ORDINAL = re.compile(r"(?:\d{1,3}[./–-]+)?\d{1,3}|[IVX]{1,6}")
_DOTTED = re.compile(r"(?:[^\W\d]{1,2}\.)+[^\W\d]{1,2}")
_LETTER = re.compile(r"[^\W\d]\.")
_WITH_FULL_STOP = re.compile(r"\W*(\w(?:.*\w)?)\.")
_OPENING_WORD = re.compile(r"\W*(\w+)(?![\w.])")
_VOWEL = re.compile("[aeiouy]")


@dataclass(frozen=True)
class FunctionWords:
    """Words that belong with what follows them. `proclitics` are articles, titles and the like.

    A break before a preposition or a conjunction is a good one.
    """

    proclitics: frozenset[str]
    prepositions: frozenset[str]
    conjunctions: frozenset[str]

    def __contains__(self, word: str) -> bool:
        return word in self.proclitics or word in self.prepositions or word in self.conjunctions


def _parse_function_words(proclitics: str, prepositions: str, conjunctions: str) -> FunctionWords:
    return FunctionWords(
        *(frozenset(kind.split()) for kind in (proclitics, prepositions, conjunctions))
    )


_CHINESE_FUNCTION_WORDS = _parse_function_words(
    "不 没 沒 也 都 就 还 還 很 最 更 第 每 这 這 那 一 两 兩 几 幾",
    "在 从 從 对 對 向 把 被 给 給 比 以 为 為 由 于 於 关于 關於 通过 通過 根据 根據",
    "和 与 與 及 或 而 并 並 但 但是 可是 而且 并且 並且 或者 以及 因为 因為 所以 如果 虽然 雖然",
)
_FUNCTION_WORDS = {
    "en": _parse_function_words(
        "a an the my your his its our their every very too no not i we they he she mr mrs ms "
        "dr prof im ive youre theyre hes will would could should can must",
        "of to in on at by for from with without into onto about over under between through "
        "during against among towards toward upon within across than as per",
        "and or but nor because although though while when where whether if unless until since "
        "that which who whom whose so after before",
    ),
    "de": _parse_function_words(
        "der die das den dem des ein eine einen einem einer eines kein keine sehr herr frau dr "
        "mein meine meinem meinen meiner meines dein deine deinem deinen deiner deines seine "
        "seinem seinen seiner seines ihre ihrem ihren ihrer ihres unser unsere unserem unseren "
        "unserer unseres jede jedem jeden jeder jedes diesem diesen",
        "in im ins an am ans auf aufs aus bei beim mit nach von vom zu zum zur für durch gegen "
        "ohne um über unter vor zwischen ab seit",
        "und oder aber sondern denn dass weil wenn ob als obwohl während damit",
    ),
    "es": _parse_function_words(
        "el la los las un una unos unas mi mis tu su sus muy no se me te lo le sr sra",
        "a al de del en con sin por para sobre entre desde hasta hacia",
        "y e o u pero que porque si cuando aunque donde mientras como",
    ),
    "fr": _parse_function_words(
        "le la les un une mon ma mes son sa ses notre votre leur ce cet cette ces très ne se je "
        "il ils mme",
        "à au aux de du des en dans sur sous avec sans par pour chez entre vers",
        "et ou mais que qui parce si quand lorsque où comme dont car",
    ),
    "it": _parse_function_words(
        "il lo la i gli le un uno una mio mia suo sua molto non si",
        "di del della dei delle a al alla da dal dalla in nel nella con su sul per tra fra",
        "e o ma che perché se quando mentre dove come",
    ),
    "nl": _parse_function_words(
        "de het een mijn onze zeer",
        "van in op aan met voor door naar bij uit over onder tussen zonder te",
        "en of maar dat omdat als want terwijl toen",
    ),
    "pt": _parse_function_words(
        "o a os as um uma meu minha seu sua muito não sr sra",
        "de do da dos das em no na nos nas ao à com sem por pelo pela para sobre entre até",
        "e ou mas que porque se quando embora onde enquanto como",
    ),
    "ru": _parse_function_words(
        "не ни очень",
        "в во на с со к по о об от до из за у для без при про над под через",
        "и а но или что чтобы если когда потому который которая которые",
    ),
    "yue": _CHINESE_FUNCTION_WORDS,
    "zh": _CHINESE_FUNCTION_WORDS,
}
_NO_FUNCTION_WORDS = _parse_function_words("", "", "")

# A line that ends in one leaves its verb or its complement to the next.
AUXILIARIES = {
    "en": frozenset(
        {"am", "is", "are", "was", "were", "be", "been", "have", "has", "had", "do", "does", "did"}
        | {"shall", "may", "might", "isnt", "wasnt", "dont", "doesnt", "didnt", "cant", "wont"}
    )
}

# BudouX gives Chinese word by word. These particles and measure words belong with the one before.
CHINESE_ENCLITICS = frozenset("的地得了着著过過们們吗嗎呢吧啊呀个個些种種次位名中上下里裡内內时時")


class FullStopBinding(IntEnum):
    """How many signs of a new sentence it takes for a full stop to end one."""

    NONE = 0
    WEAK = 1
    STRONG = 2


def full_stop_binding(before: str, word: str, after: str, language: str) -> FullStopBinding:
    """Return how firmly the full stop of `word` ties it to the word `after` it."""
    if not (stopped := _WITH_FULL_STOP.fullmatch(word)):
        return FullStopBinding.NONE
    stem, before = stopped[1], before.strip().lower()
    if language in _ORDINAL_LANGUAGES and _ORDINAL.fullmatch(stem):
        closed_class = function_words(language)
        is_determined = before in closed_class.proclitics or before in closed_class.prepositions
        return FullStopBinding.STRONG if is_determined else FullStopBinding.WEAK
    after = after.lstrip()
    # "z. B."
    if _LETTER.match(word.lstrip(" (")) and (_LETTER.match(after) or _LETTER.fullmatch(before)):
        return FullStopBinding.STRONG
    found = _abbreviation_binding(stem, after[:1].isdigit(), language)
    # A unit ends a sentence as often as not: "at 5 p.m.", "20 kr."
    is_unit = before[-1:].isdigit() and stem.islower()
    return min(found, FullStopBinding.WEAK) if is_unit else found


def is_sentence_starter(word: str, language: str) -> bool:
    """Return whether `word` is a pronoun, an article or the like, with a capital."""
    if not (opening := _OPENING_WORD.match(word)) or not opening[1][0].isupper():
        return False
    lower, closed_class = opening[1].lower(), function_words(language)
    kinds = (
        _abbreviation_lists(language).starters,
        closed_class.prepositions,
        closed_class.conjunctions,
    )
    return any(lower in kind for kind in kinds)


def function_words(language: str) -> FunctionWords:
    return _FUNCTION_WORDS.get(language, _NO_FUNCTION_WORDS)


@dataclass(frozen=True)
class _AbbreviationLists:
    """One language's lists. Entries are in lower case, and lack the last full stop."""

    titles: frozenset[str]
    inline: frozenset[str]
    # Abbreviations only before a number: "No. 5", "Mar. 3".
    numbering: frozenset[str]
    starters: frozenset[str]
    is_complete: bool


def _abbreviation_binding(stem: str, is_before_number: bool, language: str) -> FullStopBinding:
    lists, lower = _abbreviation_lists(language), stem.lower()
    if _DOTTED.fullmatch(stem):
        return FullStopBinding.STRONG
    if len(stem) == 1 and stem.isupper():
        return FullStopBinding.NONE if (stem, language) == ("I", "en") else FullStopBinding.STRONG
    # In a script without capitals, no vowel need be written.
    is_unpronounceable = stem.isalpha() and lower != stem.upper() and not _has_vowel(lower)
    if lower in lists.titles or lower in lists.inline:
        is_title = lower in lists.titles and stem[0].isupper()
        is_sure = is_title or is_unpronounceable or (lower in lists.inline and is_before_number)
        return FullStopBinding.STRONG if is_sure else FullStopBinding.WEAK
    if lower in lists.numbering and is_before_number:
        return FullStopBinding.STRONG if is_unpronounceable else FullStopBinding.WEAK
    is_unlisted = is_unpronounceable and not stem.isupper()
    return FullStopBinding(is_unlisted and (is_before_number or not lists.is_complete))


def _has_vowel(word: str) -> bool:
    return _VOWEL.search(anyascii(word)) is not None


@cache
def _abbreviation_lists(language: str) -> _AbbreviationLists:
    from yasbd.rules import get_supported_langs, load_rule
    from yasbd.rules.base import Rules

    is_listed = language in get_supported_langs()
    code = language if is_listed else _BORROWED_LISTS.get(language)
    rules = load_rule(code, ext_registry={}) if code else Rules

    def lowered(*lists: set[str]) -> frozenset[str]:
        return frozenset(word.lower() for words in lists for word in words)

    return _AbbreviationLists(
        titles=lowered(rules.TITLE_ABBRVS),
        inline=lowered(rules.INLINE_ONLY_ABBRVS),
        numbering=lowered(rules.REFERENCE_ABBRVS, rules.DATE_ABBRVS),
        starters=lowered(rules.COMMON_SENT_STARTERS),
        is_complete=is_listed,
    )
