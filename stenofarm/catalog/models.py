"""The catalogue: the models that have short names, by family, and the checks on naming one."""

import os.path
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from stenofarm.catalog.capabilities import Capabilities
from stenofarm.catalog.languages import LANGUAGES, parse_language
from stenofarm.errors import FarmError
from stenofarm.options import JobOptions


@dataclass(frozen=True)
class Rank:
    """How `model=auto` rates a model: the highest that knows the language wins."""

    usually: int
    by_language: Mapping[str | None, int] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelEntry:
    name: str
    repository: str
    # Its commit on the hub, so that workers that start later get the same weights.
    revision: str
    rank: Rank
    # What its checkpoint will be found to do, so that intake need not wait for a worker.
    capabilities: Capabilities


@dataclass(frozen=True)
class FamilyEntry:
    title: str
    # Of its checkpoints that are not listed.
    rank: Rank
    models: tuple[ModelEntry, ...]


def _whisper(size: str, revision: str, rank: int) -> ModelEntry:
    name = f"whisper-{size}"
    capabilities = Capabilities(
        "whisper",
        frozenset(LANGUAGES) - (set() if size.startswith("large-v3") else {"yue"}),
        published_as=name,
        translates=not size.endswith("turbo"),
        verbatim_languages=frozenset({"de", "en", "es", "fr", "pt", "zh"}),
    )
    return ModelEntry(name, f"openai/{name}", revision, Rank(rank), capabilities)


_QWEN3_CODES = """
    ar cs da de el en es fa fi fr hi hu id it ja ko mk ms nl pl pt ro ru sv th tl tr vi yue zh
"""
# By code, the name that Qwen3-ASR writes for each of its languages.
QWEN3_LANGUAGES = {code: LANGUAGES[code].title() for code in _QWEN3_CODES.split()} | {
    "tl": "Filipino"
}


def _qwen3_rank(weak: int, usually: int, strong: int) -> Rank:
    """Place it among the Whispers, by the error rates in Qwen3-ASR's technical report."""
    weak_in = ("cs", "da", "el", "fa", "fi", "hu", "mk", "ro", "sv", "tl")
    ranks: dict[str | None, int] = {"en": strong, "yue": strong, "zh": strong}
    return Rank(usually, ranks | dict.fromkeys(weak_in, weak))


def _qwen3(size: str, revision: str, rank: Rank) -> ModelEntry:
    name = f"qwen3-asr-{size}b"
    capabilities = Capabilities("qwen3", frozenset(QWEN3_LANGUAGES), published_as=name)
    return ModelEntry(name, f"Qwen/Qwen3-ASR-{size}B", revision, rank, capabilities)


_PARAKEET_CODES = "bg cs da de el en es et fi fr hr hu it lt lv mt nl pl pt ro ru sk sl sv uk"
# Its model card has 12 to 24% WER on FLEURS in these, and Whisper is judged to do better there.
_PARAKEET_WEAK = frozenset({"da", "el", "fi", "hu", "lv", "ro", "sl", "sv"})
# By NVIDIA, under CC BY 4.0: https://creativecommons.org/licenses/by/4.0/
PARAKEET = ModelEntry(
    "parakeet-tdt-0.6b-v3",
    "nvidia/parakeet-tdt-0.6b-v3",
    "541d1f99c6b0c3cd0b11a95167540bb8edefd82b",
    Rank(82, dict.fromkeys(_PARAKEET_WEAK, 55)),
    Capabilities(
        "parakeet",
        frozenset(_PARAKEET_CODES.split()),
        published_as="parakeet-tdt-0.6b-v3",
        verbatim_languages=frozenset(_PARAKEET_CODES.split()),
        detects_language=False,
        forces_language=False,
        forces_prefix=False,
        unsupported_options=frozenset({"prompt", "task"}),
        spoken_form=True,
        weak_languages=_PARAKEET_WEAK,
    ),
)

# Each has a folder of the same name under speech/families.
FAMILIES: dict[str, FamilyEntry] = {
    "whisper": FamilyEntry(
        "Whisper",
        Rank(30),
        (
            _whisper("tiny", "169d4a4341b33bc18d8881c4b69c2e104e1cc0af", 10),
            _whisper("base", "e37978b90ca9030d5170a5c07aadb050351a65bb", 20),
            _whisper("small", "973afd24965f72e36ca33b3055d56a652f456b4d", 40),
            _whisper("medium", "abdf7c39ab9d0397620ccaea8974cc764cd0953e", 50),
            _whisper("large-v3", "06f233fe06e710322aca913c1bc4249a0d71fce1", 80),
            _whisper("large-v3-turbo", "41f01f3fe87f28c78e2fbf8b568835947dd65ed9", 70),
        ),
    ),
    "qwen3": FamilyEntry(
        "Qwen3-ASR",
        _qwen3_rank(1, 55, 85),
        (
            _qwen3("0.6", "5eb144179a02acc5e5ba31e748d22b0cf3e303b0", _qwen3_rank(2, 60, 90)),
            _qwen3("1.7", "7278e1e70fe206f11671096ffdd38061171dd6e5", _qwen3_rank(3, 90, 95)),
        ),
    ),
    "parakeet": FamilyEntry("Parakeet", Rank(35), (PARAKEET,)),
}
MODELS = {model.name: model for family in FAMILIES.values() for model in family.models}

CPU_DEFAULT_MODEL = PARAKEET.name
GPU_DEFAULT_MODEL = "qwen3-asr-1.7b"
# On an accelerator that torch can use, but vLLM cannot.
TORCH_DEFAULT_MODEL = PARAKEET.name
QWEN3_ALIGNER = "Qwen/Qwen3-ForcedAligner-0.6B"
TIMING_MODEL = "whisper-small"
# For a model that cannot name a language: what detects it, and what transcribes those it lacks.
LANGUAGE_DETECTOR = "whisper-tiny"
FALLBACK_MODEL = "whisper-large-v3-turbo"
# What to suggest in place of a model that fails its self-check, best first.
SUGGESTED_MODELS = ("whisper-large-v3-turbo", "whisper-small")
# What finds names and places for redaction. Under Apache 2.0.
NER_MODEL = "dslim/distilbert-NER"
# By repository on the hub.
REVISIONS = {model.repository: model.revision for model in MODELS.values()} | {
    QWEN3_ALIGNER: "c7cbfc2048c462b0d63a45797104fc9db3ad62b7",
    NER_MODEL: "dfa2838a127384aabb82ed7719e16dab84c42a2a",
}

_SHORT_NAMES = {
    spelling.lower(): name for name in MODELS for spelling in (name, MODELS[name].repository)
}
_HUB_NAME = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
_REVISION = re.compile(r"\w[\w.-]{0,63}", re.ASCII)


def default_model_for(accelerator: str) -> str:
    return CPU_DEFAULT_MODEL if accelerator == "cpu" else GPU_DEFAULT_MODEL


def expected_fallback(model: str, configured: str) -> str | None:
    """Return the fallback model that a catalogue model's worker will have, if it needs one."""
    needs_one = model in MODELS and not MODELS[model].capabilities.detects_language
    return configured if needs_one and configured != model else None


def repository_of(model: str) -> str:
    return MODELS[model].repository if model in MODELS else model


def canonical_model(name: str) -> str:
    """Return a short name if the model has one, otherwise its hub name or absolute folder.

    A name keeps its `@revision`, unless that is the catalogue's own. The disk is not consulted: a
    folder need only exist on the workers.
    """
    name = name.strip()
    if name.startswith("/") and name.isprintable():
        return os.path.normpath("/" + name.lstrip("/"))
    model, at, revision = name.partition("@")
    model = _SHORT_NAMES.get(model.lower(), model)
    if model in MODELS or _HUB_NAME.fullmatch(model):
        if not at or revision == REVISIONS.get(repository_of(model)):
            return model
        if _REVISION.fullmatch(revision):
            return f"{model}@{revision}"
    titles = " or ".join(family.title for family in FAMILIES.values())
    raise FarmError(
        "unknown_model",
        f"There is no model {name!r}. Choose one of {', '.join(MODELS)}, or give the hub name "
        f"(owner/name, or owner/name@revision) or the absolute folder of a {titles} checkpoint.",
    )


def canonical_language(model: str, language: str) -> str | None:
    """Return a language's code, or None to have it detected. Refuse one that `model` lacks.

    The languages of a checkpoint outside the catalogue are checked by the worker that loads it.
    """
    code = parse_language(language)
    if code is None or model not in MODELS or code in MODELS[model].capabilities.languages:
        return code
    knowing = [each for each in MODELS.values() if code in each.capabilities.languages]
    if code == "yue":
        names = ", ".join(each.name for each in knowing)
        message = f"Cantonese ('yue'). Use the language 'zh', or one of {names}."
    else:
        title = FAMILIES[knowing[0].capabilities.family].title
        message = f"{LANGUAGES[code].title()}. Use a {title} model for it."
    if not MODELS[model].capabilities.detects_language:
        message += " Or leave model out, and the farm chooses."
    raise FarmError("unknown_language", f"{model} does not know {message}")


def verbatim_languages(model: str) -> frozenset[str]:
    """Return those of a model in the catalogue, or for any other, those that a prompt covers."""
    if model in MODELS:
        return MODELS[model].capabilities.verbatim_languages
    listed = (each.capabilities for each in MODELS.values())
    return frozenset().union(*(can.verbatim_languages for can in listed if not can.spoken_form))


def require_supported(model: str, options: JobOptions, served: Mapping[str, Capabilities]) -> None:
    """Refuse options that `model` cannot honour, going by the catalogue or else by its workers.

    If neither knows the model yet, the worker that loads it refuses them.
    """
    capabilities = MODELS[model].capabilities if model in MODELS else served.get(model)
    if capabilities:
        refuse_unsupported_options(model, capabilities, options)
    covered = capabilities.verbatim_languages if capabilities else verbatim_languages(model)
    # A language that is only detected later gives a warning instead.
    lacking = [code for code in options.possible_languages if code not in covered]
    if options.verbatim and lacking:
        language = LANGUAGES[lacking[0]].title()
        raise FarmError(
            "invalid_option",
            f"verbatim: it covers only {', '.join(sorted(covered))}. For {language}, leave it "
            "out and give a prompt that has some fillers.",
        )


def refuse_unsupported_options(model: str, capabilities: Capabilities, options: JobOptions) -> None:
    """Refuse what the model cannot honour. Workers check too, as intake may not have known it."""
    if name := next(capabilities.unsupported(options), None):
        raise unsupported_option(model, name)


def unsupported_option(model: str, name: str) -> FarmError:
    reasons = {
        "task": "was not trained to translate. Name a model that was, such as whisper-large-v3 or "
        "whisper-small",
        "verbatim": "has no such mode. Leave it out, or name a Whisper model",
    }
    reason = reasons.get(name, "cannot honour it. Leave it out, or name another model")
    if name == "prompt":
        reason += " such as a Whisper, or none. Names and terms can be given as hotwords"
    return FarmError("invalid_option", f"{name}: {model} {reason}.")
