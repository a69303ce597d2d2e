"""Options that several commands take."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from stenofarm.settings import Settings

DEFAULT_PORT = 8300


class Format(StrEnum):
    txt = "txt"
    json = "json"
    srt = "srt"
    vtt = "vtt"
    words = "words"


def _folder_or_name(model: str | None) -> str | None:
    """Workers have other working directories, so a folder is named by its whole path."""
    from stenofarm.catalog import MODELS

    if model and model not in (*MODELS, "whisper", "qwen3") and Path(model).expanduser().is_dir():
        return str(Path(model).expanduser().absolute())
    return model


Model = Annotated[
    str | None,
    typer.Option(
        callback=_folder_or_name,
        help="A name such as whisper-small, or a checkpoint's hub name or folder. "
        "By default the farm's, which for a new farm is whisper-large-v3-turbo (1.6 GB).",
    ),
]
FormatOption = Annotated[Format | None, typer.Option(help="By default, the suffix of -o, or txt.")]
Language = Annotated[str | None, typer.Option(help="A code such as en. Detected, if left out.")]
Prompt = Annotated[str | None, typer.Option(help="Text in the style of the recording.")]
Hotwords = Annotated[str | None, typer.Option(help="Names and terms, separated by commas.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The API's port. 0 picks a free one.")]


def settings_with(model: str | None) -> "Settings":
    from stenofarm.settings import load_settings

    settings = load_settings()
    names = {
        name: _folder_or_name(getattr(settings, name))
        for name in ("model", "aligner", "timing_model")
    }
    return settings.model_copy(update={**names, "model": model or names["model"]})
