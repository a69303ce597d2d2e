"""`Client`'s methods for reading, searching and correcting the transcripts of jobs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import IO, Any, Literal, Unpack, overload

from pydantic import BaseModel

from stenofarm.client.base import job_path, query_params
from stenofarm.client.connection import OUTAGE_CODES, StenofarmError, require_completed
from stenofarm.client.jobs import JobMethods
from stenofarm.schemas.archive import Edit, Hit, HitPage, Revision, RevisionPage
from stenofarm.schemas.responses import Job
from stenofarm.transcript.export.format_table import FORMATS
from stenofarm.transcript.export.subtitles.limits import CueKeywords
from stenofarm.transcript.types import Transcript, TranscriptFormat

_MAX_HITS_IN_PAGE = 100


class Paragraph(BaseModel):
    """One speaker's consecutive sentences, as the format `paragraphs` has them."""

    start: float
    end: float
    text: str
    language: str
    channel: int | None = None
    speaker: str | None = None
    # `speaker` is a name, and not one of the farm's letters.
    speaker_named: bool = False


class _ParagraphList(BaseModel):
    paragraphs: list[Paragraph]


class TranscriptMethods(JobMethods):
    def result(
        self, job_id: str, *, on_progress: Callable[[Job], None] | None = None
    ) -> Transcript:
        """Wait for the transcript. Raise if the job failed or was cancelled."""
        require_completed(self.wait(job_id, on_progress=on_progress))
        return self.transcript(job_id)

    def transcript(
        self, job_id: str, *, partial: bool = False, revision: int | None = None
    ) -> Transcript:
        """Return the newest revision of the transcript, or `revision`. 0 is the machine's."""
        text = self.export(job_id, "json", partial=partial, revision=revision)
        return Transcript.model_validate_json(text)

    def paragraphs(
        self, job_id: str, *, partial: bool = False, revision: int | None = None
    ) -> list[Paragraph]:
        text = self.export(job_id, "paragraphs", partial=partial, revision=revision)
        return _ParagraphList.model_validate_json(text).paragraphs

    @overload
    def export(  # type: ignore[overload-overlap]
        self,
        job_id: str,
        format: Literal["docx"],
        *,
        partial: bool = False,
        revision: int | None = None,
        **limits: Unpack[CueKeywords],
    ) -> bytes: ...

    @overload
    def export(
        self,
        job_id: str,
        format: TranscriptFormat,
        *,
        partial: bool = False,
        revision: int | None = None,
        **limits: Unpack[CueKeywords],
    ) -> str: ...

    def export(
        self,
        job_id: str,
        format: TranscriptFormat,
        *,
        partial: bool = False,
        revision: int | None = None,
        **limits: Unpack[CueKeywords],
    ) -> str | bytes:
        """Return the transcript in `format`: text, or bytes for `docx`. `limits` shape cues."""
        params = query_params(format=format, partial=partial, revision=revision, **limits)
        reply = self._request("GET", f"{job_path(job_id)}/transcript", params=params)
        return reply.decode() if FORMATS[format].is_text else reply

    def download(
        self,
        job_id: str,
        format: TranscriptFormat,
        file: IO[bytes],
        *,
        partial: bool = False,
        revision: int | None = None,
        **limits: Unpack[CueKeywords],
    ) -> None:
        """As `export`, but into a seekable binary file, without holding it all in memory."""
        params = query_params(format=format, partial=partial, revision=revision, **limits)
        self._connection.download(f"{job_path(job_id)}/transcript", file, params=params)

    def search(
        self,
        phrase: str,
        *,
        job_id: str | None = None,
        limit: int | None = None,
        on_unindexed: Callable[[int], None] | None = None,
    ) -> Iterator[Hit]:
        """Yield where a word or phrase is said: newest job first, and by time within a job.

        Pages are fetched as they are needed. `on_unindexed` is told how many jobs cannot be
        searched yet, if there are any.
        """
        size = min(limit or _MAX_HITS_IN_PAGE, _MAX_HITS_IN_PAGE)
        params = query_params(q=phrase, job_id=job_id, limit=size)

        def hits() -> Iterator[Hit]:
            pages = self._pages("/v1/search", HitPage.model_validate_json, params)
            for number, page in enumerate(pages):
                if on_unindexed and number == 0 and page.unindexed_jobs:
                    on_unindexed(page.unindexed_jobs)
                yield from page.hits

        return islice(hits(), limit)

    def revise(
        self,
        job_id: str,
        *,
        edits: Iterable[Edit | Mapping[str, Any]] = (),
        speakers: Mapping[str, str] | None = None,
        replacements: Mapping[str, str] | Sequence[Mapping[str, Any]] | str | None = None,
        base: int | None = None,
    ) -> Revision:
        """Correct a transcript's words and speakers, as one new revision.

        `speakers` maps old labels to new, and `replacements` are spelling rules for all of the
        text, in place of `edits`. Give the revision that you read as `base`, and someone else's
        later correction raises `stale_revision`. By default it is the newest.
        """
        changes = {
            "edits": [
                edit.model_dump(exclude_none=True) if isinstance(edit, Edit) else dict(edit)
                for edit in edits
            ],
            "speakers": dict(speakers or {}),
            "replacements": replacements,
        }
        given = {name: value for name, value in changes.items() if value}
        return self._add_revision(job_id, base, given)

    def restore(self, job_id: str, revision: int, *, base: int | None = None) -> Revision:
        """Add a revision that reads as an earlier one did. 0 is the machine's."""
        return self._add_revision(job_id, base, {"restore": revision})

    def undo(self, job_id: str, *, base: int | None = None) -> Revision:
        """Take back the last correction that still stands. Each call goes one further back."""
        base = self.job(job_id).revision if base is None else base
        params = query_params(cursor=max(base - 1, 0), limit=1)
        path = f"{job_path(job_id)}/revisions"
        page = next(self._pages(path, RevisionPage.model_validate_json, params))
        if base == 0 or not page.revisions or page.revisions[0].undo is None:
            message = f"Revision {base} of the transcript has no correction to undo."
            raise StenofarmError("invalid_option", message)
        return self.restore(job_id, page.revisions[0].undo, base=base)

    def revisions(self, job_id: str) -> Iterator[Revision]:
        """Yield a transcript's corrections, oldest first."""
        path = f"{job_path(job_id)}/revisions"
        for page in self._pages(path, RevisionPage.model_validate_json, {}):
            yield from page.revisions

    def _add_revision(self, job_id: str, base: int | None, changes: dict[str, Any]) -> Revision:
        """Post a revision once. After an outage, a repeat could not tell whose the newest is."""
        base = self.job(job_id).revision if base is None else base
        path = f"{job_path(job_id)}/revisions"
        try:
            reply = self._request("POST", path, json={"base": base, **changes})
        except StenofarmError as error:
            if error.code not in OUTAGE_CODES:
                raise
            message = (
                f"{error.message} The correction may have been saved, as revision {base + 1}: "
                "list the job's revisions before you repeat it."
            )
            raise StenofarmError(error.code, message, error.status, error.retry_after) from error
        return Revision.model_validate_json(reply)
