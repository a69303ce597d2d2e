"""The reduce stage: stitch the chunks' results into the transcript, and complete the job."""

from stenofarm.farm import Farm
from stenofarm.models import chunks, jobs, pipeline, tasks
from stenofarm.models.stitching import build_stitcher
from stenofarm.services import objects
from stenofarm.transcript.export.document import in_blocks, write_json
from stenofarm.transcript.stitching.language_consensus import LanguageConsensus
from stenofarm.workers.process.leases import Lease
from stenofarm.workers.stages.index import index_transcript


def reduce(farm: Farm, lease: Lease) -> None:
    claim = lease.claim
    with farm.database.transaction() as session:
        job, _ = tasks.lock_if_leased(session, claim)
        if job.status == "queued":
            jobs.start(session, job.id)
        keys, script = chunks.result_keys(session, job.id), job.script
    consensus = LanguageConsensus(has_candidates=bool(job.options.languages))
    results = consensus.track(objects.iter_results(farm.storage, lease.with_progress(keys)))
    stitcher = build_stitcher(farm.storage, job, script, results)
    key = objects.transcript_key(job.id, claim.token)
    objects.write_whole(farm.storage, key, in_blocks(write_json(stitcher)))
    # Few recordings have a second language, so the consensus costs no pass of its own.
    if job.voted_languages is None and (verdict := consensus.verdict()).chunks:
        farm.storage.delete_under(key)
        with farm.database.transaction() as session:
            chunks.requeue_for_language(session, *tasks.lock_if_leased(session, claim), verdict)
        return
    # Otherwise the erase stage does it, when what must be masked has been.
    if not job.options.erases_recording:
        index_transcript(farm, lease, job, key)
    with farm.database.transaction() as session:
        job, task = tasks.lock_if_leased(session, claim)
        job.language, job.language_probability = stitcher.language()
        job.models = stitcher.models()
        pipeline.finish_transcript(session, job, task, key, stitcher.warnings())
