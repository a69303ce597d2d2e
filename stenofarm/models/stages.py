"""The stage graph: every stage of a job, declared once.

                 ┌─> identify (model=auto) ┐
    prepare ─────┼─────────────────────────┴> transcribe ─┬─> reduce ─┐
                 └─> diarize (if asked) ──────────────────┘           │
         ┌────────────────────────────────────────────────────────────┘
         └─> redact (if asked) ─> erase (if the original must go) ─> the job ends ─┬─> deliver
                                                                                   └─> cleanup

`pipeline.advance_job` follows these edges as tasks finish, and `jobs` enqueues the stages that run
when a job ends. The queues, the worker processes, `stenofarm worker --stage` and the retry policy
all derive from `STAGES` too. A voice's enrolment runs extract ─> enrol instead: see `voices`.
A batch has one task, which creates jobs: see `batches`.

To add a stage, name it in `TaskKind`, declare it at the same place in `_DECLARED`, and write its
handler in `workers/stages`. A handler's last transaction calls:

- `pipeline.finish_task`, in a stage that `reduce` follows;
- `pipeline.finish_transcript`, in a stage that follows `reduce`. Those run one after another, each
  with the key and the warnings of the transcript so far in its payload, and the last completes the
  job;
- `tasks.finish`, in a stage that runs `after_end`.

Every command imports this module, so it names functions by their paths and imports none of them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from stenofarm.catalog.auto import AUTO

if TYPE_CHECKING:
    from stenofarm.models.tables import Job

# A stage's name. It is stored in `tasks.kind`, and is part of queue names and metric labels.
TaskKind = Literal[
    "prepare", "identify", "transcribe", "diarize", "reduce", "redact", "erase", "deliver",
    "cleanup", "index", "extract", "enrol", "batch",
]  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Skippable:
    """Lets a job complete without a stage that fails or has no worker. Only before `reduce`."""

    # The attributes of `Job` that hold the stage's result, and the reason why it was skipped.
    result_attribute: str
    error_attribute: str
    # How long jobs wait for a worker of this stage to appear.
    worker_wait_seconds: float
    # The job's `message` while it waits for nothing else.
    status_message: str


@dataclass(frozen=True, kw_only=True)
class Stage:
    """One node of the graph: when its tasks are enqueued, where they run, and their retries."""

    name: TaskKind
    # The function that runs one task, given the farm and the lease. Only its worker imports it.
    handler: str

    # It is enqueued once these, and all before them, have no open task.
    follows: tuple[TaskKind, ...] = ()
    # It does not wait: the stage that it follows enqueues its tasks while still running.
    enqueued_by_predecessor: bool = False
    # It is enqueued in the transaction that ends the job, however the job ends.
    after_end: bool = False
    is_wanted: Callable[["Job"], bool] = lambda job: True
    # The function that creates its tasks, given the session and the locked job. By default it has
    # one task.
    enqueue: str | None = None
    # It has a task for each batch of chunks, and so a backlog that holds decoded audio.
    per_batch: bool = False

    # Its tasks are routed by model and accelerator, and its handler is a method of `Transcriber`.
    # It must run in the transcribe worker.
    needs_model: bool = False
    # The stage whose queue and worker process it shares, if it has none of its own.
    runs_in: TaskKind | None = None
    # Tasks that its worker runs at once. One tenant, or one webhook receiver, gets up to half.
    slots: int = 4
    max_slots_per_core: int | None = None

    # Without either, a task that keeps crashing fails its job.
    skippable: Skippable | None = None
    retried_forever: bool = False


# In topological order.
_DECLARED = (
    # Fetch and decode the recording, and split its speech into chunks.
    Stage(name="prepare", handler="stenofarm.workers.stages.prepare:prepare", slots=8),
    # Detect the language, and choose the model by it. Until then the transcribe tasks have no
    # model, so no worker takes them.
    Stage(
        name="identify",
        handler="stenofarm.workers.stages.transcribe:Transcriber.identify",
        follows=("prepare",),
        is_wanted=lambda job: job.model == AUTO,
        enqueue="stenofarm.models.pipeline:assign_model_or_identify",
        needs_model=True,
        runs_in="transcribe",
    ),
    # Recognise a batch of chunks, while prepare is still cutting the later ones.
    # The model worker sizes its slots by the engine's batch size.
    Stage(
        name="transcribe",
        handler="stenofarm.workers.stages.transcribe:Transcriber.transcribe",
        follows=("prepare",),
        enqueued_by_predecessor=True,
        per_batch=True,
        needs_model=True,
    ),
    # Embed the speakers of each batch. One last task waits for the words too, then clusters the
    # embeddings, embeds the short sentences, and names the known voices.
    Stage(
        name="diarize",
        handler="stenofarm.workers.stages.diarize:diarize",
        follows=("prepare",),
        is_wanted=lambda job: job.options.diarize,
        enqueue="stenofarm.models.pipeline:enqueue_diarization",
        per_batch=True,
        # A task keeps one core busy, so two slots a core let one tenant use the machine.
        slots=16,
        max_slots_per_core=2,
        skippable=Skippable(
            result_attribute="speakers_key",
            error_attribute="speakers_error",
            # Enough for an autoscaler to start one.
            worker_wait_seconds=300,
            status_message="Telling the speakers apart.",
        ),
    ),
    # Stitch the results into the transcript. It may first requeue some chunks, once.
    Stage(
        name="reduce",
        handler="stenofarm.workers.stages.reduce:reduce",
        follows=("prepare", "transcribe", "diarize"),
    ),
    # Write the transcript again with personal data masked, and a masked copy of the audio.
    Stage(
        name="redact",
        handler="stenofarm.workers.stages.redact:redact",
        follows=("reduce",),
        is_wanted=lambda job: bool(job.options.redact),
        runs_in="prepare",
    ),
    # Erase the original, so that it is gone once the job is seen to be completed.
    Stage(
        name="erase",
        handler="stenofarm.workers.stages.erase:erase",
        follows=("redact",),
        is_wanted=lambda job: job.options.erases_recording,
        runs_in="reduce",
        retried_forever=True,
    ),
    # Post the webhook. A receiver's failure is no crash: see `webhooks.record_attempt_and_retry`.
    Stage(
        name="deliver",
        handler="stenofarm.workers.stages.deliver:deliver",
        after_end=True,
        is_wanted=lambda job: job.webhook_url is not None,
        enqueue="stenofarm.models.webhooks:enqueue_event",
        slots=64,
        retried_forever=True,
    ),
    # Delete the decoded audio and the credentials, or all of a deleted job.
    Stage(
        name="cleanup",
        handler="stenofarm.workers.stages.cleanup:cleanup",
        after_end=True,
        is_wanted=lambda job: not job.is_batch,
        enqueue="stenofarm.models.jobs:enqueue_cleanup",
        runs_in="reduce",
        retried_forever=True,
    ),
    # Add a transcript that an earlier release stored to the search index. Others are added by the
    # stage that completes their job.
    Stage(
        name="index",
        handler="stenofarm.workers.stages.index:index",
        runs_in="reduce",
        retried_forever=True,
    ),
    # Decode the clip of a voice, or a speaker's part of a completed job.
    Stage(name="extract", handler="stenofarm.workers.stages.extract:extract", runs_in="prepare"),
    # Embed that speech.
    Stage(
        name="enrol",
        handler="stenofarm.workers.stages.diarize:diarize.enrol",
        follows=("extract",),
        enqueued_by_predecessor=True,
        runs_in="diarize",
    ),
    # Take a bucket's batch one step further: list a page, write outputs, or create more jobs.
    Stage(name="batch", handler="stenofarm.workers.stages.batch.step:step", runs_in="prepare"),
)
STAGES: dict[TaskKind, Stage] = {stage.name: stage for stage in _DECLARED}

MODEL_KINDS = tuple(stage.name for stage in _DECLARED if stage.needs_model)
PER_BATCH_KINDS = tuple(stage.name for stage in _DECLARED if stage.per_batch)
# What a job's end cancels.
BEFORE_END_KINDS = tuple(stage.name for stage in _DECLARED if not stage.after_end)
SKIPPABLE = {stage.name: stage.skippable for stage in _DECLARED if stage.skippable}
# The stages that have a queue and a worker process, each with the kinds of task that it runs.
STAGES_BY_WORKER = {
    worker.name: tuple(s.name for s in _DECLARED if worker.name in (s.name, s.runs_in))
    for worker in _DECLARED
    if worker.runs_in is None
}
# Those of them that load no speech model.
MODEL_FREE_WORKERS = tuple(name for name in STAGES_BY_WORKER if name not in MODEL_KINDS)


def upstream(kind: TaskKind) -> list[Stage]:
    """Return the stages that this one follows, directly or through others."""
    direct = STAGES[kind].follows
    names = {*direct, *(stage.name for name in direct for stage in upstream(name))}
    return [stage for stage in STAGES.values() if stage.name in names]


def successors(kind: TaskKind, job: "Job") -> list[Stage]:
    """Return the stages that wait for this one in this job, passing over any that are unwanted."""

    def follows(stage: Stage) -> bool:
        before = (STAGES[name] for name in stage.follows)
        return kind in stage.follows or any(follows(s) for s in before if not s.is_wanted(job))

    return [
        s
        for s in STAGES.values()
        if not s.enqueued_by_predecessor and follows(s) and s.is_wanted(job)
    ]


def after_end(job: "Job") -> list[Stage]:
    return [stage for stage in STAGES.values() if stage.after_end and stage.is_wanted(job)]


def any_skipped(job: "Job") -> bool:
    """Return whether the job went on without a stage, which a retry would run again."""
    return any(getattr(job, each.error_attribute) is not None for each in SKIPPABLE.values())
