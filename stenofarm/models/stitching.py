"""What stitching needs of a job. One that an earlier release took lacks the later options."""

from stenofarm.models.tables import Job
from stenofarm.transcript.media import Media
from stenofarm.transcript.wording import Wording


def wording_of(job: Job) -> Wording:
    """This loads the script, so the job's transaction must still be open."""
    return Wording(
        punctuate=job.options.get("punctuate", True),
        itn=job.options.get("itn", False),
        script=job.script,
        is_translation=job.options.get("task") == "translate",
    )


def media_of(job: Job) -> Media:
    return Media.model_validate(job.media or {})
