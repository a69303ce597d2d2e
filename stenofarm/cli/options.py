"""Options that several commands take."""

import re
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stenofarm.catalog.auto import AUTO
from stenofarm.catalog.models import FAMILIES, MODELS
from stenofarm.errors import FarmError
from stenofarm.hardware.devices import Accelerator, Pin

if TYPE_CHECKING:
    from stenofarm.settings import Settings

DEFAULT_PORT = 8300


class Format(StrEnum):
    txt = "txt"
    json = "json"
    srt = "srt"
    vtt = "vtt"
    words = "words"


def local_path(flag: str, given: str) -> Path:
    """Give the path to write to. As a path, `s3://bucket/key` would make a folder named `s3:`."""
    if re.match(r"[a-z][a-z0-9+.-]*://", given.lstrip(), re.IGNORECASE):
        message = f"{flag}: stenofarm cannot write to a URL. Give a path on this machine."
        raise FarmError("bad_output", message)
    return Path(given)


def _folder_or_name(model: str | None) -> str | None:
    """Workers have other working directories, so a folder is named by its whole path."""
    if model and model not in (*MODELS, AUTO, *FAMILIES) and Path(model).expanduser().is_dir():
        return str(Path(model).expanduser().absolute())
    return model


Model = Annotated[
    str | None,
    typer.Option(
        callback=_folder_or_name,
        help="A name such as whisper-small, or a checkpoint's hub name or folder. "
        "By default the farm's, which for a new farm is whisper-large-v3-turbo (1.6 GB), "
        "or qwen3-asr-1.7b on a GPU.",
    ),
]
FormatOption = Annotated[
    Format | None, typer.Option(help="By default, by the suffix of -o. Without one, txt.")
]
Pinned = Annotated[
    Pin | None, typer.Option(case_sensitive=False, help="Use only workers of this kind.")
]
Detected = Annotated[
    Accelerator | None, typer.Option(case_sensitive=False, help="Detected, if left out.")
]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The API's port. 0 picks a free one.")]


def settings_with(model: str | None, **options: object) -> "Settings":
    """An option that was given outranks the setting of its name."""
    from stenofarm.settings import load_settings

    settings = load_settings()
    names = {
        name: _folder_or_name(getattr(settings, name))
        for name in ("model", "aligner", "timing_model")
    }
    given = {name: value for name, value in {"model": model, **options}.items() if value}
    return settings.model_copy(update=names | given)
