"""The reduce stage: stitch the chunks' results into the transcript, and complete the job."""

from stenofarm.farm import Farm
from stenofarm.models import chunks, jobs, tasks
from stenofarm.models.stitching import media_of, warnings_of, wording_of
from stenofarm.services import objects
from stenofarm.timebase import Span
from stenofarm.transcript.document import in_blocks, write_json
from stenofarm.transcript.review import LanguageReview
from stenofarm.transcript.stitch import Stitching
from stenofarm.workers.process.leases import Lease


def reduce(farm: Farm, lease: Lease) -> None:
    claim = lease.claim
    with farm.database.transaction() as session:
        job, _ = tasks.hold(session, claim)
        jobs.start(session, job.id)
        keys, wording = chunks.result_keys(session, job.id), wording_of(job)
    review = LanguageReview(are_expected=bool(job.options.languages))
    stitching = Stitching(
        review.noting(objects.read_results(farm.storage, lease.following(keys))),
        length=job.length or 0,
        damaged=[Span(*span) for span in job.damaged],
        model=job.model,
        word_timestamps=job.options.word_timestamps,
        media=media_of(job),
        wording=wording,
        notices=warnings_of(job),
        turns=objects.read_turns(farm.storage, job.speakers_key),
    )
    key = objects.transcript_key(job.id, claim.token)
    objects.write_whole(farm.storage, key, in_blocks(write_json(stitching)))
    # Few recordings have a second language, so the review costs no pass of its own.
    if job.voted_languages is None and (verdict := review.verdict()).chunks:
        farm.storage.delete_under(key)
        with farm.database.transaction() as session:
            chunks.send_back(session, *tasks.hold(session, claim), verdict)
        return
    with farm.database.transaction() as session:
        job, task = tasks.hold(session, claim)
        tasks.finish(session, task)
        job.language, job.language_probability = stitching.language()
        jobs.complete(session, job, key, stitching.warnings())
