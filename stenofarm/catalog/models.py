"""The models and languages that a job may name, and the one spelling of each that is stored."""

import os.path
import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING, Literal

from stenofarm.errors import FarmError

if TYPE_CHECKING:
    from langcodes import Language

MODELS: dict[str, str] = {
    **{
        f"whisper-{size}": f"openai/whisper-{size}"
        for size in ("tiny", "base", "small", "medium", "large-v3", "large-v3-turbo")
    },
    **{f"qwen3-asr-{size}b": f"Qwen/Qwen3-ASR-{size}B" for size in ("0.6", "1.7")},
}
QWEN3_ALIGNER = "Qwen/Qwen3-ForcedAligner-0.6B"
TIMING_MODEL = "whisper-small"
# The commit of each on the hub, so that workers that start later get the same weights.
REVISIONS = {
    "openai/whisper-tiny": "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
    "openai/whisper-base": "e37978b90ca9030d5170a5c07aadb050351a65bb",
    "openai/whisper-small": "973afd24965f72e36ca33b3055d56a652f456b4d",
    "openai/whisper-medium": "abdf7c39ab9d0397620ccaea8974cc764cd0953e",
    "openai/whisper-large-v3": "06f233fe06e710322aca913c1bc4249a0d71fce1",
    "openai/whisper-large-v3-turbo": "41f01f3fe87f28c78e2fbf8b568835947dd65ed9",
    "Qwen/Qwen3-ASR-0.6B": "5eb144179a02acc5e5ba31e748d22b0cf3e303b0",
    "Qwen/Qwen3-ASR-1.7B": "7278e1e70fe206f11671096ffdd38061171dd6e5",
    QWEN3_ALIGNER: "c7cbfc2048c462b0d63a45797104fc9db3ad62b7",
}

Accelerator = Literal["cpu", "nvidia", "amd", "metax", "iluvatar", "mthreads", "ascend"]
# What a job may ask to run on.
Pin = Literal[Accelerator, "gpu"]
UNPINNED = ""

Task = Literal["transcribe", "translate"]
Channels = Literal["mix", "separate"]
# Of audio that has no header.
RawEncoding = Literal[
    "pcm_s16le", "pcm_s16be", "pcm_s24le", "pcm_s32le", "pcm_f32le", "pcm_u8", "mulaw", "alaw",
    "g722",
]  # fmt: skip
# Whose characters Chinese is written in.
ChineseLocale = Literal["zh-CN", "zh-HK", "zh-TW"]
LiveEncoding = Literal["pcm_s16le", "pcm_f32le"]
LIVE_SAMPLE_BYTES: dict[LiveEncoding, int] = {"pcm_s16le": 2, "pcm_f32le": 4}

_SHORT_NAMES = {
    spelling.lower(): short for short, hub in MODELS.items() for spelling in (short, hub)
}
_HUB_NAME = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
_REVISION = re.compile(r"\w[\w.-]{0,63}", re.ASCII)
_MODEL_CHOICES = (
    f"Choose one of {', '.join(MODELS)}, or give the hub name (owner/name, or "
    "owner/name@revision) or the absolute folder of a Whisper or Qwen3-ASR checkpoint."
)

_WHISPER_LANGUAGES = """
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
LANGUAGES: dict[str, str] = dict(entry.split(":") for entry in _WHISPER_LANGUAGES.split())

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
_CANTONESE_MODELS = (
    "whisper-large-v3",
    "whisper-large-v3-turbo",
    "qwen3-asr-0.6b",
    "qwen3-asr-1.7b",
)

_QWEN3_MODELS = ("qwen3-asr-0.6b", "qwen3-asr-1.7b")
_NOT_TRANSLATORS = ("whisper-large-v3-turbo", *_QWEN3_MODELS)
# Whisper writes on in the style of its prompt, so these keep fillers and false starts.
VERBATIM_PROMPTS = {
    "de": "Äh, also, wir, wir wollten, ähm, eigentlich schon, äh, früher anfangen. Mhm. Gut.",
    "en": "Uh, well, we, we were going to, um, I mean, we meant to, uh, start earlier. Mm-hmm.",
    "es": "Eh, bueno, que, queríamos, em, o sea, queríamos, eh, empezar antes. Ajá. Vale.",
    "fr": "Euh, bon, on, on voulait, euh, enfin, on voulait, hum, commencer plus tôt. Voilà.",
    "pt": "Hã, bom, a, a gente queria, hum, quer dizer, queria, é, começar mais cedo. Uhum. Certo.",
    "zh": "嗯，那个，我们，我们本来是想，呃，就是，早一点开始的。嗯嗯。对。",
}

_QWEN3_CODES = """
    ar cs da de el en es fa fi fr hi hu id it ja ko mk ms nl pl pt ro ru sv th tl tr vi yue zh
"""
# By code, the name that Qwen3-ASR writes for each of its languages.
QWEN3_LANGUAGES = {code: LANGUAGES[code].title() for code in _QWEN3_CODES.split()} | {
    "tl": "Filipino"
}


def pins_met_by(accelerator: str) -> tuple[str, ...]:
    return (UNPINNED, "cpu") if accelerator == "cpu" else (UNPINNED, "gpu", accelerator)


def canonical_model(name: str) -> str:
    """Give a short name if the model has one, otherwise its hub name or absolute folder.

    A name keeps its `@revision`, unless that is the catalogue's own. The disk is not consulted: a
    folder need only exist on the workers.
    """
    name = name.strip()
    if name.startswith("/") and name.isprintable():
        return os.path.normpath("/" + name.lstrip("/"))
    model, at, revision = name.partition("@")
    model = _SHORT_NAMES.get(model.lower(), model)
    if model in MODELS or _HUB_NAME.fullmatch(model):
        if not at or revision == REVISIONS.get(MODELS.get(model, model)):
            return model
        if _REVISION.fullmatch(revision):
            return f"{model}@{revision}"
    raise FarmError("unknown_model", f"There is no model {name!r}. {_MODEL_CHOICES}")


def require_translator(model: str) -> None:
    """What a checkpoint outside `MODELS` can do is found only when a worker loads it."""
    if model in _NOT_TRANSLATORS:
        raise FarmError(
            "invalid_option",
            f"task: {model} was not trained to translate. Name a model that was, such as "
            "whisper-large-v3 or whisper-small.",
        )


def require_verbatim(model: str, languages: Iterable[str]) -> None:
    """A language that is only detected later gives a warning instead."""
    if model in _QWEN3_MODELS:
        raise not_verbatim(model)
    if lacking := [LANGUAGES[code].title() for code in languages if code not in VERBATIM_PROMPTS]:
        raise FarmError(
            "invalid_option",
            f"verbatim: it covers only {', '.join(VERBATIM_PROMPTS)}. For {lacking[0]}, leave it "
            "out and give a prompt that has some fillers.",
        )


def not_verbatim(model: str) -> FarmError:
    message = f"verbatim: {model} has no such mode. Leave it out, or name a Whisper model."
    return FarmError("invalid_option", message)


def canonical_language(model: str, language: str) -> str | None:
    """Give the code that the canonical `model` uses for a language, or None to have it detected.

    `language` is an ISO 639 code, a BCP 47 tag, a POSIX locale or an English name. What a
    checkpoint outside `MODELS` knows is found only when a worker loads it.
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
    if code == "yue" and model in MODELS and model not in _CANTONESE_MODELS:
        raise FarmError(
            "unknown_language",
            f"{model} does not know Cantonese ('yue'). Use the language 'zh', or one of "
            f"{', '.join(_CANTONESE_MODELS)}.",
        )
    if model.startswith("qwen3-asr") and model in MODELS and code not in QWEN3_LANGUAGES:
        raise FarmError(
            "unknown_language",
            f"{model} does not know {LANGUAGES[code].title()}. Use a Whisper model for it.",
        )
    return code


def chinese_locale(language: str) -> ChineseLocale | None:
    """Give whose characters a tag asks for, or None if it names no script or region of Chinese."""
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
