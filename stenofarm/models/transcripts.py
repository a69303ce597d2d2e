"""Reads a job's stored transcript, with its corrections, for whatever serves or exports it."""

from collections.abc import Iterator

from botocore.exceptions import ClientError

from stenofarm.errors import FarmError, data_gone
from stenofarm.models import jobs, revisions
from stenofarm.models.database import Database
from stenofarm.models.tables import Job
from stenofarm.schemas.responses import ACTIVE
from stenofarm.services.s3 import Storage, is_missing
from stenofarm.transcript.corrections.changes import Corrections
from stenofarm.transcript.corrections.revised import RevisedSegments, write_revised_json
from stenofarm.transcript.export.document import read_segment_fields
from stenofarm.transcript.stitching.segments import Fields


class TranscriptSource:
    """One revision of the transcript of a job that has one: by default, the newest.

    Each call reads it again. `content` is the machine's JSON, if that has been downloaded already.
    """

    def __init__(
        self,
        database: Database,
        storage: Storage,
        job: Job,
        revision: int | None = None,
        content: bytes | None = None,
    ) -> None:
        self._database, self._storage, self._job, self._content = database, storage, job, content
        self.revision = job.revision if revision is None else revision

    def json(self) -> Iterator[bytes]:
        if not self.revision:
            return self._machine_json()
        return write_revised_json(self._machine_json, self._corrections(), self._has_words)

    def segment_fields(self) -> Iterator[Fields]:
        segments = read_segment_fields(self._machine_json())
        if not self.revision:
            return segments
        return iter(RevisedSegments(segments, self._corrections(), self._has_words))

    def download(self, part: range | None = None) -> Iterator[bytes]:
        """Stream the machine's JSON, or a range of its bytes."""
        try:
            return self._storage.read(self._job.transcript_key or "", part)
        except ClientError as error:
            if not is_missing(error):
                raise
        with self._database.transaction() as session:
            job = jobs.find(session, self._job.id)
        if job is None:
            raise data_gone()
        if job.status in ACTIVE or job.transcript_key != self._job.transcript_key:
            wait = f"Wait with GET /v1/jobs/{job.id}?wait=60."
            raise FarmError("not_ready", f"The transcript is being built again. {wait}")
        raise FarmError(
            "transcript_lost",
            f"The transcript is missing from the store. POST /v1/jobs/{job.id}/retry builds it "
            "again.",
        )

    @property
    def _has_words(self) -> bool:
        return self._job.options.word_timestamps

    def _machine_json(self) -> Iterator[bytes]:
        return self.download() if self._content is None else iter([self._content])

    def _corrections(self) -> Corrections:
        with self._database.transaction() as session:
            corrections = revisions.load(session, self._job.id, self.revision)
            # Deletion removes the revisions at once, and the machine's text must not stand in.
            if jobs.find(session, self._job.id) is None:
                raise data_gone()
        return corrections
