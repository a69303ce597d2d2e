"""What was learnt of a recording while it was read. It is stored, so fields need defaults."""

from pydantic import BaseModel

from stenofarm.transcript.types import Notice


class Media(BaseModel, frozen=True):
    # The first that was read: from 0, among the audio tracks.
    track: int | None = None
    # How many were cut separately, or None if they were mixed.
    channels: int | None = None
    notices: list[Notice] = []
