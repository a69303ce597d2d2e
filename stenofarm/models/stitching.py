"""What stitching needs of a job. One that an earlier release took lacks the later options."""

from stenofarm.models.tables import Job
from stenofarm.transcript.types import Media, Notice
from stenofarm.transcript.wording import Wording


def wording_of(job: Job) -> Wording:
    """This loads the script, so the job's transaction must still be open."""
    return Wording(
        punctuate=job.options.get("punctuate", True),
        itn=job.options.get("itn", False),
        script=job.script,
        is_translation=job.options.get("task") == "translate",
        verbatim=job.options.get("verbatim", False),
        chinese_locale=job.options.get("chinese_locale"),
        hotwords=tuple(job.options.get("hotwords", ())),
    )


def warnings_of(job: Job) -> list[Notice]:
    if job.speakers_error is None:
        return []
    message = (
        f"The speakers could not be told apart. {job.speakers_error} "
        "A retry of the job redoes only that."
    )
    return [Notice(code="diarization_failed", message=message)]


def media_of(job: Job) -> Media:
    return Media.model_validate(job.media or {})
