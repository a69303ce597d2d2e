"""The bodies for working with finished transcripts: search hits and revisions."""

from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from stenofarm.options import MAX_CHANNELS, Replacements, SpeakerName
from stenofarm.text.unicode import MAX_MARKS, has_run_of_marks
from stenofarm.text.user_input import clean_line

MAX_QUERY_LENGTH = 200
MAX_EDITS = 5000
MAX_EDIT_LENGTH = 4000
MAX_RENAMES = 200


class Hit(BaseModel):
    job_id: str
    filename: str | None
    audio_url: str | None = None
    start: float = Field(description="Of the first matching word.")
    end: float = Field(description="Of the last matching word.")
    speaker: str | None
    channel: int | None
    text: str = Field(description="The matching words, among those around them.")
    highlight: tuple[int, int] = Field(description="Where they lie in `text`, in code points.")


class HitPage(BaseModel):
    hits: list[Hit]
    next_cursor: str | None
    unindexed_jobs: int = Field(description="Those whose words cannot be found yet.")


def _typed_text(text: str) -> str:
    if has_run_of_marks(text):
        raise ValueError(f"a letter has over {MAX_MARKS} combining marks. Remove them")
    return clean_line(text)


_Seconds = Annotated[float, Field(ge=0, le=10**9, strict=True, allow_inf_nan=False)]
_Number = Annotated[int, Field(ge=0, lt=2**31, strict=True)]
_Text = Annotated[str, Field(max_length=MAX_EDIT_LENGTH), AfterValidator(_typed_text)]


class Edit(BaseModel, extra="forbid"):
    """Acts on the words whose middles lie from `start` to `end`."""

    start: _Seconds
    end: _Seconds
    text: _Text | None = Field(None, description="Replaces them. If empty, it deletes them.")
    speaker: SpeakerName | None = Field(None, description="Who says them: a label, new or not.")
    channel: Annotated[_Number, Field(lt=MAX_CHANNELS)] | None = Field(
        None, description="Only this channel's words."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.end < self.start:
            raise ValueError("`end` is before `start`. Swap them")
        if self.text is None and self.speaker is None:
            raise ValueError('give `text`, `speaker` or both. A `text` of "" deletes the words')
        return self


class RevisionRequest(BaseModel, extra="forbid"):
    base: _Number = Field(description="The newest revision. 0 is the machine's.")
    edits: list[Edit] = Field([], max_length=MAX_EDITS, fail_fast=True)
    replacements: Replacements = Field([], description="Spelling rules, for the whole transcript.")
    speakers: dict[SpeakerName, SpeakerName] = Field(
        {},
        max_length=MAX_RENAMES,
        description="New labels for old, after the edits. One that is in use merges the two.",
    )
    restore: _Number | None = Field(None, description="Go back to this revision. Give it alone.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.restore is None) != bool(self.edits or self.replacements or self.speakers):
            raise ValueError("give `edits`, `replacements` or `speakers`, or else `restore` alone")
        if self.edits and self.replacements:
            raise ValueError("send `edits` and `replacements` as two revisions")
        return self


class Revision(BaseModel):
    revision: int
    base: int
    edits: list[Edit]
    replacements: list[dict[str, Any]] = []
    replaced: int = Field(0, description="How many places `replacements` changed.")
    speakers: dict[str, str]
    restore: int | None
    undo: int | None = Field(description="The revision to restore for one step back, if any.")
    key_id: str
    created_at: datetime


class RevisionPage(BaseModel):
    revisions: list[Revision]
    next_cursor: str | None
