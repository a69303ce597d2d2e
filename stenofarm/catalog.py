"""The models and languages that a job may name, and the one spelling of each that is stored."""

import os.path
import re
from difflib import get_close_matches
from typing import Literal

from stenofarm.errors import PermanentError

MODELS: dict[str, str] = {
    **{
        f"whisper-{size}": f"openai/whisper-{size}"
        for size in ("tiny", "base", "small", "medium", "large-v3", "large-v3-turbo")
    },
    **{f"qwen3-asr-{size}b": f"Qwen/Qwen3-ASR-{size}B" for size in ("0.6", "1.7")},
}
QWEN3_ALIGNER = "Qwen/Qwen3-ForcedAligner-0.6B"
TIMING_MODEL = "whisper-small"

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
LiveEncoding = Literal["pcm_s16le", "pcm_f32le"]
LIVE_SAMPLE_BYTES: dict[LiveEncoding, int] = {"pcm_s16le": 2, "pcm_f32le": 4}

_SHORT_NAMES = {
    spelling.lower(): short for short, hub in MODELS.items() for spelling in (short, hub)
}
_HUB_NAME = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
_MODEL_CHOICES = (
    f"Choose one of {', '.join(MODELS)}, or give the hub name (owner/name) or the absolute "
    "folder of a Whisper or Qwen3-ASR checkpoint."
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
    **{"burmese": "my", "cmn": "zh", "farsi": "fa", "fil": "tl", "filipino": "tl"},
    **{"haitian": "ht", "iw": "he", "jv": "jw", "mandarin": "zh", "nb": "no"},
}
_CANTONESE_MODELS = (
    "whisper-large-v3",
    "whisper-large-v3-turbo",
    "qwen3-asr-0.6b",
    "qwen3-asr-1.7b",
)

_NOT_TRANSLATORS = ("whisper-large-v3-turbo", "qwen3-asr-0.6b", "qwen3-asr-1.7b")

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

    The disk is not consulted: a folder need only exist on the workers.
    """
    name = name.strip()
    if name.startswith("/") and name.isprintable():
        return os.path.normpath("/" + name.lstrip("/"))
    if name.lower() in _SHORT_NAMES:
        return _SHORT_NAMES[name.lower()]
    if _HUB_NAME.fullmatch(name):
        return name
    raise PermanentError("unknown_model", f"There is no model {name!r}. {_MODEL_CHOICES}")


def require_translator(model: str) -> None:
    """What a checkpoint outside `MODELS` can do is found only when a worker loads it."""
    if model in _NOT_TRANSLATORS:
        raise PermanentError(
            "invalid_option",
            f"task: {model} was not trained to translate. Name a model that was, such as "
            "whisper-large-v3 or whisper-small.",
        )


def canonical_language(model: str, language: str) -> str:
    """Give the code that the canonical `model` uses for a language code, locale or English name.

    What a checkpoint outside `MODELS` knows is found only when a worker loads it.
    """
    spelling = re.sub(r"[\s_]+", "-", language.strip().lower())
    code = LANGUAGE_CODES.get(spelling) or LANGUAGE_CODES.get(spelling.partition("-")[0])
    if code is None:
        close = get_close_matches(spelling, LANGUAGES.values(), n=1, cutoff=0.75)
        hint = f" Did you mean {close[0].title()}?" if close else ""
        raise PermanentError(
            "unknown_language",
            f"{model} knows no language {language!r}.{hint} Give a code such as 'en' or a name "
            "such as 'English', or leave the language out to have it detected.",
        )
    if code == "yue" and model in MODELS and model not in _CANTONESE_MODELS:
        raise PermanentError(
            "unknown_language",
            f"{model} does not know Cantonese ('yue'). Use the language 'zh', or one of "
            f"{', '.join(_CANTONESE_MODELS)}.",
        )
    if model.startswith("qwen3-asr") and model in MODELS and code not in QWEN3_LANGUAGES:
        raise PermanentError(
            "unknown_language",
            f"{model} does not know {LANGUAGES[code].title()}. Use a Whisper model for it.",
        )
    return code
