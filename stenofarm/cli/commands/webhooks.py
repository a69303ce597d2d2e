"""`webhooks` and `redeliver`, which `stenofarm jobs` and `stenofarm batches` both have."""

from typing import Annotated

import typer

from stenofarm.cli.listing import local_second
from stenofarm.cli.terminal import print_stderr, printable
from stenofarm.client import Client
from stenofarm.errors import FarmError

app = typer.Typer()

_OwnerArgument = Annotated[str, typer.Argument(metavar="ID", help="A job's or a batch's.")]


@app.command()
def webhooks(owner_id: _OwnerArgument) -> None:
    """List its webhook events, each with the attempts to deliver it."""
    with Client() as client:
        events = client.webhooks(owner_id)
    if not events:
        print_stderr("It has no webhook events.")
    for event in events:
        if event.next_attempt_at:
            state = f"next attempt {local_second(event.next_attempt_at)}"
        elif event.delivered_at:
            state = f"delivered {local_second(event.delivered_at)}"
        else:
            state = "not delivered"
        print(f"{event.id}  {event.type}  {state}")
        for attempt in event.attempts:
            outcome = printable(attempt.error or str(attempt.status_code))
            print(f"  {local_second(attempt.at)}  {attempt.seconds:5.2f} s  {outcome}")


@app.command()
def redeliver(
    owner_id: _OwnerArgument,
    event_id: Annotated[str | None, typer.Argument(help="By default, the latest.")] = None,
) -> None:
    """Send a webhook event again, and print its id."""
    with Client() as client:
        if event_id is None:
            events = client.webhooks(owner_id)
            if not events:
                message = "It has no webhook event. One is made if it ends with a webhook URL."
                raise FarmError("not_found", message)
            event_id = events[-1].id
        print(client.redeliver(owner_id, event_id).id)
