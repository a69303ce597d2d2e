"""The languages that a job may name, and the one code that is stored for each."""

import re
from difflib import get_close_matches
from typing import TYPE_CHECKING

from stenofarm.errors import FarmError
from stenofarm.options import ChineseLocale

if TYPE_CHECKING:
    from langcodes import Language

# Whisper's codes, which every family uses.
_CODES_AND_NAMES = """
    af:afrikaans am:amharic ar:arabic as:assamese az:azerbaijani ba:bashkir be:belarusian
    bg:bulgarian bn:bengali bo:tibetan br:breton bs:bosnian ca:catalan cs:czech cy:welsh
    da:danish de:german el:greek en:english es:spanish et:estonian eu:basque fa:persian
    fi:finnish fo:faroese fr:french gl:galician gu:gujarati ha:hausa haw:hawaiian he:hebrew
    hi:hindi hr:croatian ht:haitian-creole hu:hungarian hy:armenian id:indonesian is:icelandic
    it:italian ja:japanese jw:javanese ka:georgian kk:kazakh km:khmer kn:kannada ko:korean
    la:latin lb:luxembourgish ln:lingala lo:lao lt:lithuanian lv:latvian mg:malagasy mi:maori
    mk:macedonian ml:malayalam mn:mongolian mr:marathi ms:malay mt:maltese my:myanmar ne:nepali
    nl:dutch nn:nynorsk no:norwegian oc:occitan pa:punjabi pl:polish ps:pashto pt:portuguese
    ro:romanian ru:russian sa:sanskrit sd:sindhi si:sinhala sk:slovak sl:slovenian sn:shona
    so:somali sq:albanian sr:serbian su:sundanese sv:swedish sw:swahili ta:tamil te:telugu
    tg:tajik th:thai tk:turkmen tl:tagalog tr:turkish tt:tatar uk:ukrainian ur:urdu uz:uzbek
    vi:vietnamese yi:yiddish yo:yoruba yue:cantonese zh:chinese
"""
LANGUAGES: dict[str, str] = dict(entry.split(":") for entry in _CODES_AND_NAMES.split())

LANGUAGE_CODES = {
    **{code: code for code in LANGUAGES},
    **{name: code for code, name in LANGUAGES.items()},
    # Usual codes and names that Whisper spells otherwise.
    **{"burmese": "my", "farsi": "fa", "fil": "tl", "filipino": "tl"},
    **{"haitian": "ht", "jv": "jw", "mandarin": "zh"},
    # The models write Swiss German as standard German.
    "gsw": "de",
}
# Besides ours, ISO 639-2's codes for undetermined, multiple, uncoded and no language.
_ASKS_FOR_DETECTION = ("auto", "und", "mul", "mis", "zxx")
# Its first would pass for a tag, and the others be lost. "Chinese, Traditional" is one language.
_LIST_OF_LANGUAGES = re.compile(r"[,;/|+&，、] *(?!simplified|traditional)\w", re.IGNORECASE)
_SCRIPT_CODES = {"simplified": "hans", "traditional": "hant"}
# More than any tag needs for its language, script and region.
_MOST_SUBTAGS = 4


def parse_language(language: str) -> str | None:
    """Return the code of a language, or None if it asks for detection.

    `language` is an ISO 639 code, a BCP 47 tag, a POSIX locale or an English name.
    """
    if _LIST_OF_LANGUAGES.search(language):
        raise FarmError(
            "unknown_language",
            f"{language!r} is not one language. Give several as languages, with commas, and leave "
            "language out.",
        )
    if _subtags(language)[0] in _ASKS_FOR_DETECTION:
        return None
    if (code := _code_of(language)) is None:
        close = get_close_matches(language.strip().lower(), LANGUAGES.values(), n=1, cutoff=0.75)
        hint = f" Did you mean {close[0].title()}?" if close else ""
        raise FarmError(
            "unknown_language",
            f"No model knows the language {language!r}.{hint} Give a code such as 'en', 'deu' or "
            "'zh-TW', or a name such as 'English', or leave the language out to have it detected.",
        )
    return code


def chinese_locale(language: str) -> ChineseLocale | None:
    """Return whose characters a tag asks for, or None if it names no Chinese script or region."""
    if _code_of(language) not in ("yue", "zh") or not (tag := _tag_of(language)):
        return None
    if not (tag.script or tag.territory):
        return None
    likely = tag.maximize()
    if likely.script != "Hant":
        return "zh-CN"
    return "zh-HK" if likely.territory in ("HK", "MO") else "zh-TW"


def _subtags(language: str) -> list[str]:
    return re.findall(r"[^\W_]+", language.lower()) or [""]


def _code_of(language: str) -> str | None:
    """A language that no model has, such as Egyptian Arabic, stands for its macrolanguage."""
    from langcodes.data_dicts import MACROLANGUAGES

    if code := LANGUAGE_CODES.get("-".join(_subtags(language))):
        return code
    if not (tag := _tag_of(language)) or not tag.language:
        return None
    macrolanguage = MACROLANGUAGES.get(tag.language, "")
    return LANGUAGE_CODES.get(tag.language) or LANGUAGE_CODES.get(macrolanguage)


def _tag_of(language: str) -> "Language | None":
    """Parse the longest valid start of a tag, as the lookup of RFC 4647 does."""
    # Its tables take a tenth of a second to load, which every command would pay.
    from langcodes import Language, tag_is_valid

    first, *rest = _subtags(language)[:_MOST_SUBTAGS]
    subtags = [LANGUAGE_CODES.get(first, first), *(_SCRIPT_CODES.get(each, each) for each in rest)]
    starts = ("-".join(subtags[:count]) for count in range(len(subtags), 0, -1))
    return next((Language.get(each) for each in starts if tag_is_valid(each)), None)
