"""`stenofarm jobs`."""

from itertools import islice
from typing import Annotated

import typer

from stenofarm.cli import output
from stenofarm.cli.options import FormatOption, Hotwords, Language, Model, Pinned, Prompt
from stenofarm.cli.progress import metering, printable
from stenofarm.cli.sources import find_sources
from stenofarm.client import Client
from stenofarm.schemas import JobStatus

app = typer.Typer(no_args_is_help=True, help="Work with the jobs of the farm at STENOFARM_URL.")


@app.command()
def submit(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...")],
    model: Model = None,
    language: Language = None,
    prompt: Prompt = None,
    hotwords: Hotwords = None,
    accelerator: Pinned = None,
    webhook_url: Annotated[str | None, typer.Option(help="Called when a job ends.")] = None,
) -> None:
    """Submit files, folders or URLs without waiting, and print the jobs' ids."""
    with Client() as client, metering() as meter:
        for source in find_sources(sources):

            def show(sent: int, size: int, stage: str = f"Uploading {source.name}") -> None:
                meter.show(stage, share=sent / max(size, 1))

            job = client.submit(
                source.location,
                model=model,
                language=language,
                prompt=prompt,
                hotwords=hotwords,
                accelerator=accelerator,
                webhook_url=webhook_url,
                on_upload=show,
            )
            meter.clear()
            print(job.id, flush=True)


@app.command("list")
def list_jobs(
    status: Annotated[JobStatus | None, typer.Option()] = None,
    limit: Annotated[int, typer.Option(min=1)] = 50,
) -> None:
    """List jobs, newest first."""
    with Client() as client:
        for job in islice(client.jobs(status=status), limit):
            name = printable(job.filename or job.audio_url or "")
            when = f"{job.created_at.astimezone():%Y-%m-%d %H:%M}"
            print(f"{job.id}  {job.status:<10} {job.progress:>4.0%}  {when}  {name}")


@app.command()
def show(job_id: str) -> None:
    """Print a job as JSON."""
    with Client() as client:
        print(client.job(job_id).model_dump_json(indent=2))


@app.command()
def transcript(
    job_id: str,
    format: FormatOption = None,
    output_path: Annotated[
        str | None, typer.Option("--output", "-o", help="A file, instead of stdout.")
    ] = None,
    partial: Annotated[bool, typer.Option(help="Take what is done so far.")] = False,
) -> None:
    """Wait for a job, and print its transcript."""
    with Client() as client, metering() as meter:
        if partial:
            result = client.transcript(job_id, partial=True)
        else:
            result = client.result(
                job_id,
                on_progress=lambda job: meter.show("Transcribing", job.message or "", job.progress),
            )
    path = output.target(output_path)
    output.write(result, format or output.format_of(path), path)


@app.command()
def cancel(job_id: str) -> None:
    """Stop a job. What it has done stays."""
    with Client() as client:
        client.cancel(job_id)


@app.command()
def delete(job_id: str) -> None:
    """Erase a job with its recording and transcript."""
    with Client() as client:
        client.delete(job_id)
