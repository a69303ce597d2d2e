"""Adapts the callers that do not yet pass `JobOptions` to stitching."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stenofarm.options import ChineseLocale, JobOptions
from stenofarm.transcript.chunks import TimelineWord
from stenofarm.transcript.postprocess.orthography import convert_texts
from stenofarm.transcript.postprocess.passes import postprocess


@dataclass(frozen=True)
class Wording:
    script: str | None = None
    is_translation: bool = False
    chinese_locale: ChineseLocale | None = None
    hotwords: tuple[str, ...] = ()

    def options(self, word_timestamps: bool = True) -> JobOptions:
        return JobOptions.model_construct(
            task="translate" if self.is_translation else "transcribe",
            chinese_locale=self.chinese_locale,
            hotwords=list(self.hotwords),
            word_timestamps=word_timestamps,
        )

    def respelled(self, texts: list[str], language: str) -> list[str]:
        return convert_texts(texts, language, self.options())


def reworded(sentence: list[TimelineWord], wording: Wording) -> list[TimelineWord]:
    return postprocess(sentence, wording.options())


def accepts_wording(init: Callable[..., None]) -> Callable[..., None]:
    def adapted(*positional: Any, **named: Any) -> None:
        if "word_timestamps" in named or "wording" in named:
            wording = named.pop("wording", Wording())
            options = wording.options(named.pop("word_timestamps", True))
            named |= {"options": options, "script": wording.script}
        init(*positional, **named)

    return adapted
