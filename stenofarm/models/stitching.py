"""What stitching needs of a job. One that an earlier release took lacks the later options."""

from stenofarm.models.tables import Job
from stenofarm.transcript.media import Media
from stenofarm.transcript.wording import Wording


def wording_of(job: Job) -> Wording:
    """This loads the script, so the job's transaction must still be open."""
    return Wording(job.options.get("punctuate", True), job.options.get("itn", False), job.script)


def media_of(job: Job) -> Media:
    return Media.model_validate(job.media or {})
