"""What stitching needs of a job. One that an earlier release took lacks the later options."""

from stenofarm.models.tables import Job
from stenofarm.transcript.types import Media, Notice
from stenofarm.transcript.wording import Wording


def wording_of(job: Job) -> Wording:
    """This loads the script, so the job's transaction must still be open."""
    options = job.options
    return Wording(
        punctuate=options.punctuate,
        itn=options.itn,
        script=job.script,
        is_translation=options.task == "translate",
        verbatim=options.verbatim,
        chinese_locale=options.chinese_locale,
        hotwords=tuple(options.hotwords),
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
