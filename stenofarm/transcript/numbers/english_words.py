"""The English words that make numbers, and those that tell a number from a manner of speaking."""


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def _counting(words: str, first: int, step: int = 1) -> dict[str, int]:
    return {word: first + index * step for index, word in enumerate(words.split())}


DIGITS = _counting("zero one two three four five six seven eight nine", 0)
NOUGHTS = _set("oh o nought")
REPEATS = {"double": 2, "triple": 3}
CARDINALS = (
    DIGITS
    | _counting("ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen", 10)
    | {"nineteen": 19}
    | _counting("twenty thirty forty fifty sixty seventy eighty ninety", 20, 10)
)
ORDINALS = (
    _counting("first second third fourth fifth sixth seventh eighth ninth tenth eleventh", 1)
    | _counting("twelfth thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth", 12)
    | _counting("nineteenth twentieth", 19)
    | _counting("thirtieth fortieth fiftieth sixtieth seventieth eightieth ninetieth", 30, 10)
)
DECADES = _counting(
    "hundreds tens twenties thirties forties fifties sixties seventies eighties nineties", 0, 10
)
SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
MULTIPLIERS = frozenset({"hundred", *SCALES})
PARTS = _set("half quarter quarters third thirds")
FRACTIONS = (
    PARTS
    | _set("halves hundredths thousandths")
    | {word + plural for word, value in ORDINALS.items() if value > 3 for plural in ("", "s")}
)

CURRENCIES = {"dollar": "$", "dollars": "$", "euro": "€", "euros": "€"}
# Even "one" is a number before these.
MEASURES = frozenset(CURRENCIES) | {
    word + plural
    for word in _set(
        "percent cent pound yen yuan degree o'clock inch mile meter metre kilometer kilometre "
        "centimeter centimetre millimeter millimetre gram kilogram kilo ounce ton liter litre "
        "gallon volt watt hertz byte kilobyte megabyte gigabyte terabyte"
    )
    for plural in ("", "s")
}
# "Fifteen twenty minutes" is a guess, and no year.
COUNTED = MEASURES | _set("seconds minutes hours days weeks months years times people feet")
# Nor is "two thirty minute breaks" a time.
SINGLE_UNITS = _set("second minute hour day week month year foot")
# What a number after these names is counted in digits, however small.
LABELS = _set(
    "chapter page room number section figure table version episode season gate platform flight "
    "route highway line item article verse volume level grade extension apartment"
)
# And so is what an ordinal before these names.
RANKED = _set("century centuries floor grade anniversary birthday edition")
MONTHS = _set(
    "january february march april may june july august september october november december"
)
VERB_MONTHS = _set("march may")

BEFORE_DATE = _set("on of by since until till from for before after in")
BEFORE_CLOCK = _set("at by until till from to before after around about since between it's is was")
BEFORE_NO_CLOCK = LABELS | _set("in cost costs paid pay")
DAY_HALVES = _set("am pm a.m p.m")
BEFORE_SIGN = _set(
    "is was are were be been it's that's to of at about around and or from than by equals get got "
    "hit reached between a say"
)
DETERMINERS = _set("the my your his her its our their")
RANGES = _set("to or and through")
# "Two" before one of these counts nothing: "the two of us", "two by two".
FUNCTION_WORDS = _set(
    "of by and or to in on at for from with is are was were have had has will would can that who "
    "the a i you he she it we they but so as"
)
# A small number after these is a pronoun, or half of a set phrase: "you two", "high five".
BEFORE_PRONOUN = _set("the these those you us we high cloud")
# Their capital does not make a name of a number beside them.
ALWAYS_CAPITAL = MONTHS | _set(
    "i i'm i've i'll i'd monday tuesday wednesday thursday friday saturday sunday am pm a.m p.m"
)
