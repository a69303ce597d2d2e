"""The redact stage: write the transcript and a copy of the audio with personal data masked."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from stenofarm.catalog.languages import LANGUAGES
from stenofarm.errors import FarmError
from stenofarm.farm import Farm
from stenofarm.models import chunks, pipeline, tasks
from stenofarm.models.stitching import build_stitcher
from stenofarm.models.tables import Job
from stenofarm.options import REDACTION_LANGUAGE, JobOptions
from stenofarm.redaction.audio import mask_recording
from stenofarm.redaction.detector import WordTimes, find_masks, finders_for
from stenofarm.redaction.missed_speech import Segmenter
from stenofarm.services import objects
from stenofarm.services.disk import require_free_space
from stenofarm.services.s3 import PART_BYTES, ObjectWriter
from stenofarm.timebase import Span, to_samples, union
from stenofarm.transcript.export.document import in_blocks, write_json
from stenofarm.transcript.masking import Mask, merge_masks
from stenofarm.transcript.stitching.stitcher import Stitcher
from stenofarm.workers.process.leases import Lease
from stenofarm.workers.stages.prepare import MIN_RESERVE, open_recording


def redact(farm: Farm, lease: Lease) -> None:
    claim = lease.claim
    with farm.database.transaction() as session:
        job, _ = tasks.lock_if_leased(session, claim)
        keys = chunks.result_keys(session, job.id)
    _require_covered_language(job)

    def stitcher(options: JobOptions, masks: Sequence[Mask] | None = None) -> Stitcher:
        results = objects.iter_results(farm.storage, lease.with_progress(keys))
        return build_stitcher(farm.storage, job, None, results, options=options, masks=masks)

    def find(options: JobOptions) -> list[Mask]:
        finders = finders_for(
            options.policies, farm.settings.ner_model, lambda *_: lease.progress()
        )
        return find_masks(lambda: stitcher(options).segments, finders)

    # The finders need words that are timed and cased, and that no rule has disguised.
    timed = job.options.model_copy(update={"word_timestamps": True})
    plain = timed.model_copy(update={"punctuate": True, "replacements": []})
    masks = find(plain)
    if timed.replacements:
        # A rule may also write personal data, as when it mends a misheard name.
        masks = merge_masks([*masks, *find(timed)])
    redacted, key = stitcher(job.options, masks), objects.transcript_key(job.id, claim.token)
    objects.write_whole(farm.storage, key, in_blocks(write_json(redacted)))
    copy = None
    if job.options.keep_audio:
        copy = _store_masked_copy(farm, lease, job, stitcher(plain), masks)
    with farm.database.transaction() as session:
        job, task = tasks.lock_if_leased(session, claim)
        stored = (copy.key, copy.size) if copy else None
        pipeline.finish_redaction(session, job, task, key, redacted.warnings(), stored)


def _require_covered_language(job: Job) -> None:
    if job.language and job.language != REDACTION_LANGUAGE:
        raise FarmError(
            "redaction_language",
            "Redaction covers only English, and this recording was taken for "
            f"{LANGUAGES.get(job.language, job.language).title()}. If it is English, submit it "
            "with language=en. Otherwise leave out redact.",
        )


def _store_masked_copy(
    farm: Farm, lease: Lease, job: Job, unmasked: Stitcher, masks: Sequence[Mask]
) -> ObjectWriter:
    segment = _load_segmentation(farm.settings.speaker_models)
    words = WordTimes()
    words.add(unmasked.segments)
    unreliable = (
        Span(to_samples(gap.start), to_samples(gap.end))
        for gap in unmasked.gaps()
        if gap.reason == "unreliable"
    )
    spans = union([*words.with_margins(masks, job.length or 0), *unreliable])
    sound, format = job.options.redact_audio, job.options.redact_audio_format
    with open_recording(farm, job, None) as (_, recording):
        blocks = mask_recording(
            recording, spans, words.by_channel, sound, format, segment, lease.progress
        )
        key = objects.audio_key(job.id, lease.claim.token)
        return objects.write_whole(farm.storage, key, _within_disk(farm, blocks))


@cache
def _load_segmentation(folder: Path | None) -> Segmenter:
    """Load the speaker segmentation network. Only a worker that needs it imports onnxruntime."""
    from stenofarm.diarization.networks import SEGMENTATION, OnnxSegmentation, locate

    return OnnxSegmentation(locate(SEGMENTATION, folder)).segment


def _within_disk(farm: Farm, blocks: Iterable[bytes]) -> Iterator[bytes]:
    size = 0
    for block in in_blocks(blocks):
        require_free_space(farm.settings, size % PART_BYTES + len(block), MIN_RESERVE)
        size += len(block)
        yield block
