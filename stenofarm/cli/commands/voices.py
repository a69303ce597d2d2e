"""`stenofarm voices`: enrol, list and erase a tenant's known voices."""

from pathlib import Path
from typing import Annotated

import typer

from stenofarm.cli.listing import local_minute
from stenofarm.cli.terminal import escape_controls, print_stderr, progress_bar
from stenofarm.client import Client
from stenofarm.errors import FarmError

app = typer.Typer(no_args_is_help=True, help="Enrol voices, so that --diarize gives their names.")

# An embedding network is identified by its file's hash.
_SHOWN_HASH_DIGITS = 8


@app.command()
def add(
    name: Annotated[str, typer.Argument(help="What transcripts will call the speaker.")],
    file: Annotated[
        Path | None,
        typer.Argument(exists=True, dir_okay=False, help="A clip in which only they speak."),
    ] = None,
    job: Annotated[str | None, typer.Option(help="A finished job, instead of a clip.")] = None,
    speaker: Annotated[str | None, typer.Option(help="Which of its speakers, such as A.")] = None,
) -> None:
    """Enrol a voice from a clip, or from a speaker of a finished job, and print its id."""
    if not (job is None and speaker is None if file else job and speaker):
        message = "Give either a clip after the name, or both --job and --speaker."
        raise FarmError("invalid_parameter", message)
    with Client() as client, progress_bar() as progress:
        progress.show("Enrolling")
        voice = client.enrol_voice(name, file, job_id=job, speaker=speaker)
    print(voice.id)
    print_stderr(f"{voice.name} is enrolled, from {voice.seconds:.0f} s of speech.")


@app.command("list")
def list_voices() -> None:
    """List each voice's id, seconds of speech, date, embedding network and name."""
    with Client() as client:
        voices = client.voices()
    if not voices:
        print_stderr("No voices are enrolled. `stenofarm voices add` enrols one.")
    for voice in voices:
        when = local_minute(voice.created_at)
        network, name = voice.network[:_SHOWN_HASH_DIGITS], escape_controls(voice.name)
        print(f"{voice.id}  {voice.seconds:3.0f} s  {when}  {network}  {name}")


@app.command()
def delete(voice_id: str) -> None:
    """Erase a voice. Finished transcripts keep its name."""
    with Client() as client:
        client.delete_voice(voice_id)
