"""Carries out a request to correct a transcript, reading only the passages that it reaches.

The work is done first, without a lock. One short transaction then checks that the base is still
the newest revision, and records the changes together with the search index's new terms.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

import msgspec
from msgspec.structs import replace

from stenofarm.errors import FarmError, data_gone
from stenofarm.models import audit, jobs, revisions, search
from stenofarm.models.database import Database
from stenofarm.models.stitching import job_media
from stenofarm.models.tables import Job
from stenofarm.schemas.archive import Edit, Revision, RevisionRequest
from stenofarm.schemas.responses import ACTIVE
from stenofarm.text.replacements import Replacer
from stenofarm.timebase import to_ms, to_seconds
from stenofarm.transcript.corrections.changes import Change, apply_change, apply_changes, between
from stenofarm.transcript.corrections.edits import respelled_spans, retype
from stenofarm.transcript.corrections.revised import MAX_EDIT_SECONDS
from stenofarm.transcript.passages import passage_number, passage_terms
from stenofarm.transcript.timed_words import TimedWord

# Of all a job's revisions. Whoever reads the transcript holds their changes.
MAX_STORED_BYTES = 8 * 2**20
# Every revision stores the labels of them all.
MAX_ADDED_SPEAKERS = 200
PASSAGES_PER_READ = 40


def correct(database: Database, job: Job, actor: audit.Actor, request: RevisionRequest) -> Revision:
    """Add a revision to an indexed job."""
    require_base(job, request.base)
    if request.restore is None:
        draft = _Draft(database, job, job.revision)
        draft.reserve(len(request.model_dump_json()))
        draft.edit(request.edits)
        if request.replacements:
            draft.respell(Replacer(request.replacements))
        draft.rename(request.speakers)
        changes = reworded = draft.changes
    else:
        require_revision(job, request.restore, "restore")
        draft, changes = _Draft(database, job, request.restore), []
        with database.transaction() as session:
            newest, _ = revisions.state(session, job.id, job.revision)
            reworded = revisions.differing_changes(session, job.id, newest, draft.lineage)
    terms = draft.terms(change for change in reworded if not change.speaker)
    with database.transaction() as session:
        if (locked := jobs.find(session, job.id, lock=True)) is None:
            raise data_gone()
        require_base(locked, request.base)
        if locked.status in ACTIVE or locked.indexed_key != job.indexed_key:
            raise FarmError("not_ready", "The transcript is being built again. Wait for the job.")
        revision = revisions.add(
            session, locked, actor.key_id or "", request, changes, draft.labels, draft.replaced
        )
        search.store(session, locked, terms)
        detail = f"revision {revision.revision}"
        audit.record(session, job.tenant, actor, "transcript.corrected", job.id, detail=detail)
    return revision


def require_base(job: Job, base: int) -> None:
    if base != job.revision:
        message = (
            f"The transcript is at revision {job.revision}, and not {base}. Read it again, and "
            f"send what still applies with base={job.revision}."
        )
        raise FarmError("stale_revision", message)


def require_revision(job: Job, number: int, name: str) -> None:
    if number > job.revision:
        message = f"{name}: there is no revision {number}. The newest is {job.revision}."
        raise FarmError("not_found" if name == "revision" else "invalid_option", message)


class _Draft:
    """A revision's words and speakers, with the changes that a request has made to them so far."""

    def __init__(self, database: Database, job: Job, revision: int) -> None:
        self._database, self._job, self._revision = database, job, revision
        with database.transaction() as session:
            self.lineage, self.labels = revisions.state(session, job.id, revision)
            self._free_bytes = MAX_STORED_BYTES - revisions.stored_bytes(session, job.id)
        self._with_words = job.options.word_timestamps
        self.changes: list[Change] = []
        self.replaced = 0
        # For each passage, where those are in `changes` that may alter its words.
        self._reaching: defaultdict[int, list[int]] = defaultdict(list)
        self._has_channels = job_media(job).channels is not None
        self._duration = to_seconds(job.length or 0)

    def reserve(self, size: int) -> None:
        """Count bytes that are to be stored, and raise as soon as they do not fit."""
        self._free_bytes -= size
        if self._free_bytes < 0:
            message = (
                f"A job's corrections may take {MAX_STORED_BYTES} bytes in all. Submit the "
                "recording again, with the corrected text as its script."
            )
            raise FarmError("too_large", message)

    def edit(self, edits: Sequence[Edit]) -> None:
        """Apply the edits, by time. Each is checked before any passage is read."""
        for number, edit in enumerate(edits):
            self._check(f"edits.{number}", edit)
        in_order = sorted(enumerate(edits), key=lambda each: (each[1].start, each[1].end))
        _require_apart([each for each in in_order if each[1].text is not None])
        loaded, words = range(0), list[TimedWord]()
        # Text first, so that an edit that gives only a speaker covers the new words too.
        for number, edit in sorted(in_order, key=lambda each: each[1].text is None):
            start, end = to_ms(edit.start), to_ms(edit.end)
            if edit.text is None and edit.end - edit.start > MAX_EDIT_SECONDS:
                speaker = self._speaker_id(edit.speaker)
                self.changes.append(Change((start, end), edit.channel, speaker))
                continue
            first, last = passage_number(start) - 1, passage_number(end) + 1
            if first not in loaded or last not in loaded:
                loaded, words = range(first, last + 1), self._words(first, last)
            for change in self._changes_for(f"edits.{number}", edit, words):
                apply_change(words, change)
                self._add(change)

    def respell(self, replacer: Replacer) -> None:
        """Apply spelling rules to the whole transcript. Each sees only the words of the base."""
        for first, last in _runs(range(passage_number(to_ms(self._duration)) + 1)):
            words = self._stored_words(first - 1, last + 1)
            for channel in {word.channel for word in words}:
                spoken = [word for word in words if word.channel == channel]
                for start, end, text in respelled_spans(spoken, replacer):
                    if first <= passage_number(start) <= last:
                        self.replaced += 1
                        for change in retype(spoken, start, end, text, channel, self._with_words):
                            self._add(change)
        if not self.replaced:
            message = "they change no word of the transcript. A rule matches only whole words."
            raise _invalid("replacements", message)

    def rename(self, new_labels: Mapping[str, str]) -> None:
        """Rename speakers all at once, so that two can swap."""
        current = self._speakers()
        for label in new_labels:
            if label not in current.values():
                known = ", ".join(map(repr, dict.fromkeys(current.values())))
                advice = (
                    f"It has {known}." if known else "Give words one, with an edit's `speaker`."
                )
                message = f"speakers: the transcript has no speaker {label!r}. {advice}"
                raise FarmError("no_such_speaker", message)
        self.labels |= {id: new_labels[old] for id, old in current.items() if old in new_labels}

    def terms(self, changes: Iterable[Change]) -> dict[int, list[int]]:
        """Return the terms of the passages that the changes reach, and of each one before."""
        numbers = {number for change in changes for number in _passages_of(change)}
        numbers |= {number - 1 for number in numbers if number}
        terms = {}
        for first, last in _runs(sorted(numbers)):
            passages: dict[int, list[TimedWord]] = {n: [] for n in range(first, last + 2)}
            for word in self._words(first, last + 1):
                passages[passage_number(word.middle)].append(word)
            for n in range(first, last + 1):
                terms[n] = passage_terms(self._job.tenant, passages[n], passages[n + 1])
        return terms

    def _add(self, change: Change) -> None:
        self.reserve(len(msgspec.msgpack.encode(change)))
        for passage in _passages_of(change):
            self._reaching[passage].append(len(self.changes))
        self.changes.append(change)

    def _stored_words(self, first: int, last: int) -> list[TimedWord]:
        with self._database.transaction() as session:
            return search.current_words(session, self._job.id, self._revision, first, last)[0]

    def _words(self, first: int, last: int) -> list[TimedWord]:
        words = self._stored_words(first, last)
        reaching = {at for number in range(first, last + 1) for at in self._reaching[number]}
        corrected = apply_changes(words, (self.changes[at] for at in sorted(reaching)))
        return [word for word in corrected if first <= passage_number(word.middle) <= last]

    def _check(self, name: str, edit: Edit) -> None:
        if edit.start > self._duration:
            raise _invalid(name, f"it starts after the recording's end, at {self._duration} s.")
        channels = job_media(self._job).channels
        if edit.channel is not None and channels is None:
            raise _invalid(name, "the job's channels were downmixed. Leave out `channel`.")
        if edit.channel is not None and channels is not None and edit.channel >= channels:
            raise _invalid(name, f"`channel` is from 0 to {channels - 1}.")
        edit.end = min(edit.end, self._duration)
        if edit.text is not None and edit.end - edit.start > MAX_EDIT_SECONDS:
            raise _invalid(name, f"it replaces over {MAX_EDIT_SECONDS} s. Split it into several.")

    def _changes_for(self, name: str, edit: Edit, words: Sequence[TimedWord]) -> list[Change]:
        start, end = to_ms(edit.start), to_ms(edit.end)
        chosen = [w for w in words[between(words, start, end)] if edit.channel in (None, w.channel)]
        # Without word times, nothing says where within a segment the text would go.
        is_inside = not self._with_words and any(
            w.start < end and start < w.end for w in words if edit.channel in (None, w.channel)
        )
        if not chosen and is_inside:
            raise _invalid(name, "the job has no word times. Give the span of a whole segment.")
        if not chosen and not edit.text:
            raise _invalid(name, f"no word has its middle from {edit.start} to {edit.end} s.")
        channels = {word.channel for word in chosen} or {edit.channel}
        if self._has_channels and (len(channels) > 1 or None in channels):
            found = "words of several channels" if chosen else "no words"
            raise _invalid(name, f"its span has {found}. Give its `channel`.")
        (channel,), speaker = channels, self._speaker_id(edit.speaker)
        changes = [Change((start, end), channel, speaker)] if speaker else []
        if edit.text is not None:
            spoken = [word for word in words if word.channel == channel]
            for change in retype(spoken, start, end, edit.text, channel, self._with_words):
                added = [replace(word, speaker=speaker or word.speaker) for word in change.added]
                changes.append(replace(change, added=added))
        return changes

    def _speakers(self) -> dict[str, str]:
        """Return each speaker's label, by id."""
        return {label: label for label in self._job.speaker_labels or ()} | self.labels

    def _speaker_id(self, label: str | None) -> str | None:
        if label is None:
            return None
        for id, current in self._speakers().items():
            if current == label:
                return id
        if len(self.labels) >= MAX_ADDED_SPEAKERS:
            raise _invalid("speaker", f"corrections may name {MAX_ADDED_SPEAKERS} speakers in all.")
        # No label has a line break, so this is never the machine's.
        self.labels[id := f"{self._job.revision + 1}\n{label}"] = label
        return id


def _require_apart(in_order: Sequence[tuple[int, Edit]]) -> None:
    """Refuse two texts for the same words, as neither order would give what was meant."""
    for channel in {edit.channel for _, edit in in_order}:
        rivals = [each for each in in_order if each[1].channel in (None, channel)]
        for (one, earlier), (other, later) in pairwise(rivals):
            if later.start < earlier.end:
                raise _invalid(f"edits.{other}", f"it overlaps edits.{one}. Make them one edit.")


def _passages_of(change: Change) -> range:
    first, last = map(passage_number, change.extent)
    return range(first, last + 1)


def _runs(numbers: Iterable[int]) -> Iterator[tuple[int, int]]:
    """Yield the first and the last of each run of consecutive numbers."""
    run: list[int] = []
    for number in numbers:
        if run and (number > run[-1] + 1 or len(run) == PASSAGES_PER_READ):
            yield run[0], run[-1]
            run = []
        run.append(number)
    if run:
        yield run[0], run[-1]


def _invalid(name: str, message: str) -> FarmError:
    return FarmError("invalid_option", f"{name}: {message}")
