"""The little words that say where a line reads well broken, by language."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LittleWords:
    """All belong with what follows them. A break before the last two kinds is a good one."""

    leaning: frozenset[str]
    prepositions: frozenset[str]
    conjunctions: frozenset[str]

    def __contains__(self, word: str) -> bool:
        return word in self.leaning or word in self.prepositions or word in self.conjunctions


def _words(leaning: str, prepositions: str, conjunctions: str) -> LittleWords:
    return LittleWords(*(frozenset(kind.split()) for kind in (leaning, prepositions, conjunctions)))


_CHINESE = _words(
    "不 没 沒 也 都 就 还 還 很 最 更 第 每 这 這 那 一 两 兩 几 幾",
    "在 从 從 对 對 向 把 被 给 給 比 以 为 為 由 于 於 关于 關於 通过 通過 根据 根據",
    "和 与 與 及 或 而 并 並 但 但是 可是 而且 并且 並且 或者 以及 因为 因為 所以 如果 虽然 雖然",
)
_BY_LANGUAGE = {
    "en": _words(
        "a an the my your his its our their every very too no not i we they he she mr mrs ms "
        "dr prof im ive youre theyre hes will would could should can must",
        "of to in on at by for from with without into onto about over under between through "
        "during against among towards toward upon within across than as per",
        "and or but nor because although though while when where whether if unless until since "
        "that which who whom whose so after before",
    ),
    "de": _words(
        "der die das den dem des ein eine einen einem einer eines kein keine sehr herr frau dr "
        "mein meine meinem meinen meiner meines dein deine deinem deinen deiner deines seine "
        "seinem seinen seiner seines ihre ihrem ihren ihrer ihres unser unsere unserem unseren "
        "unserer unseres jede jedem jeden jeder jedes diesem diesen",
        "in im ins an am ans auf aufs aus bei beim mit nach von vom zu zum zur für durch gegen "
        "ohne um über unter vor zwischen ab seit",
        "und oder aber sondern denn dass weil wenn ob als obwohl während damit",
    ),
    "es": _words(
        "el la los las un una unos unas mi mis tu su sus muy no se me te lo le sr sra",
        "a al de del en con sin por para sobre entre desde hasta hacia",
        "y e o u pero que porque si cuando aunque donde mientras como",
    ),
    "fr": _words(
        "le la les un une mon ma mes son sa ses notre votre leur ce cet cette ces très ne se je "
        "il ils mme",
        "à au aux de du des en dans sur sous avec sans par pour chez entre vers",
        "et ou mais que qui parce si quand lorsque où comme dont car",
    ),
    "it": _words(
        "il lo la i gli le un uno una mio mia suo sua molto non si",
        "di del della dei delle a al alla da dal dalla in nel nella con su sul per tra fra",
        "e o ma che perché se quando mentre dove come",
    ),
    "nl": _words(
        "de het een mijn onze zeer",
        "van in op aan met voor door naar bij uit over onder tussen zonder te",
        "en of maar dat omdat als want terwijl toen",
    ),
    "pt": _words(
        "o a os as um uma meu minha seu sua muito não sr sra",
        "de do da dos das em no na nos nas ao à com sem por pelo pela para sobre entre até",
        "e ou mas que porque se quando embora onde enquanto como",
    ),
    "ru": _words(
        "не ни очень",
        "в во на с со к по о об от до из за у для без при про над под через",
        "и а но или что чтобы если когда потому который которая которые",
    ),
    "yue": _CHINESE,
    "zh": _CHINESE,
}
_NONE = _words("", "", "")

# BudouX gives Chinese word by word. These particles and measure words belong with the one before.
CHINESE_TRAILING = frozenset("的地得了着著过過们們吗嗎呢吧啊呀个個些种種次位名中上下里裡内內时時")


def little_words(language: str) -> LittleWords:
    return _BY_LANGUAGE.get(language, _NONE)
