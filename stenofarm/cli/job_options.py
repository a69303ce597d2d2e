"""The options of a job, as the flags of every command that submits one."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from stenofarm.catalog.models import Channels, RawEncoding, Task
from stenofarm.cli.options import Model, Pinned
from stenofarm.cli.texts import read_terms, read_text
from stenofarm.errors import FarmError
from stenofarm.options.text import terms_of

# What cannot change the words that are written.
_NOT_OF_THE_TRANSCRIPT = ("priority", "webhook_url", "audio_headers")


def _flag(panel: str, help: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, **settings)


def _file(panel: str, help: str) -> Any:
    return _flag(panel, help, exists=True, dir_okay=False)


@dataclass(frozen=True)
class JobFlags:
    model: Model = None
    accelerator: Pinned = None
    priority: Annotated[
        int | None,
        typer.Option(min=-100, max=100, help="Among your jobs, the higher go first. By default 0."),
    ] = None

    language: Annotated[str | None, _flag("Words", "A code such as en. Detected, if left out.")] = (
        None
    )
    languages: Annotated[str | None, _flag("Words", "The only ones to detect, such as en,de.")] = (
        None
    )
    task: Annotated[Task | None, _flag("Words", "translate writes English.")] = None
    prompt: Annotated[str | None, _flag("Words", "Text in the style of the recording.")] = None
    hotwords: Annotated[str | None, _flag("Words", "Names and terms, separated by commas.")] = None
    hotwords_file: Annotated[Path | None, _file("Words", "Names and terms, one a line.")] = None
    script: Annotated[Path | None, _file("Words", "Your own text, to be timed.")] = None
    verbatim: Annotated[bool, _flag("Words", "Keep fillers and false starts.", "--verbatim")] = (
        False
    )
    itn: Annotated[bool, _flag("Words", "Write spoken numbers as digits.", "--itn")] = False
    punctuate: Annotated[bool, _flag("Words", "Without it, the words are bare.")] = True
    logits_filters: Annotated[str | None, _flag("Words", "Installed filters, as JSON.")] = None
    top_logprobs: Annotated[
        int | None, _flag("Words", "Give each word's tokens, with so many alternatives.", min=0)
    ] = None

    diarize: Annotated[bool, _flag("Speakers", "Label who says each word.", "--diarize")] = False
    speakers: Annotated[int | None, _flag("Speakers", "How many there are, if known.", min=1)] = (
        None
    )
    min_speakers: Annotated[int | None, _flag("Speakers", "At least so many.", min=1)] = None
    max_speakers: Annotated[int | None, _flag("Speakers", "At most so many.", min=1)] = None

    channels: Annotated[Channels | None, _flag("Audio", "separate labels each party.")] = None
    audio_track: Annotated[int | None, _flag("Audio", "Counted from 0.", min=0)] = None
    encoding: Annotated[RawEncoding | None, _flag("Audio", "Of audio without a header.")] = None
    sample_rate: Annotated[int | None, _flag("Audio", "Of audio without a header.")] = None
    channel_count: Annotated[int | None, _flag("Audio", "Of audio without a header.")] = None
    vad: Annotated[bool, _flag("Audio", "Without it, singing and the like are not skipped.")] = True
    audio_header: Annotated[
        list[str] | None, _flag("Audio", "'Name: value', for fetching a URL. May be repeated.")
    ] = None


class JobOptions(dict[str, Any]):
    """The arguments of `Client.submit` that were given."""

    def of_the_transcript(self) -> dict[str, Any]:
        return {name: value for name, value in self.items() if name not in _NOT_OF_THE_TRANSCRIPT}


def with_job_options(command: Callable[..., None]) -> Callable[..., None]:
    """Put the flags in the place of a command's parameter `options`, which then gets them."""
    flags = inspect.signature(JobFlags).parameters

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        given = JobFlags(**{name: arguments.pop(name) for name in flags})
        command(options=_options(given), **arguments)

    parameters = [
        each.replace(kind=each.KEYWORD_ONLY)
        for own in inspect.signature(command).parameters.values()
        for each in (flags.values() if own.name == "options" else [own])
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def _options(flags: JobFlags) -> JobOptions:
    options = JobOptions(
        (name, value)
        for name, value in asdict(flags).items()
        if value not in (getattr(JobFlags, name), "", [])
    )
    if path := options.pop("hotwords_file", None):
        options["hotwords"] = [*terms_of(flags.hotwords or ""), *read_terms(path)]
    if flags.script:
        # The farm would take an empty one for none.
        options["script"] = read_text(flags.script) or "\n"
    if lines := options.pop("audio_header", None):
        options["audio_headers"] = dict(map(_header, lines))
    return options


def _header(line: str) -> tuple[str, str]:
    name, colon, value = line.partition(":")
    if not colon:
        raise FarmError("invalid_option", "--audio-header: write it as 'Name: value'.")
    return name.strip(), value.strip()
