"""Takes one chunk from a first attempt to a result that accounts for all of its speech.

What went wrong is attempted again on its own: both halves after a loop or a spent token budget,
and any speech that was left without words. What fails to the end is reported as unreliable.
"""

from dataclasses import dataclass, replace

from stenofarm.speech.guards.asking import Asking
from stenofarm.speech.guards.draft import Draft
from stenofarm.speech.guards.groups import with_missing_groups
from stenofarm.speech.guards.hearing import Guard, Hearing, Listener
from stenofarm.speech.guards.inventions import believable
from stenofarm.speech.guards.languages import hear_again, hear_in_parts
from stenofarm.speech.guards.loops import find_cram, find_loop
from stenofarm.speech.guards.skips import (
    brief_utterance,
    find_holes,
    find_strays,
    is_filler,
    rejoin_openers,
    said_first,
    utterances_in,
)
from stenofarm.speech.word_timing import quietest_point
from stenofarm.timebase import Span, to_samples
from stenofarm.transcript.chunks import ChunkResult, ChunkWord

_MAX_RETRIES = 3
_MIN_SPLIT = to_samples(4)


def transcribe(listener: Listener) -> Asking[ChunkResult]:
    whole = yield from listener.hear(listener.whole)
    parts = yield from hear_in_parts(listener, whole, listener.options.may_switch)
    result = yield from _mend(listener, parts)
    if len(parts) == 1 and result.other_languages and not listener.options.may_switch:
        # A hole was in another language, which may have garbled the words around it too.
        parts = yield from hear_in_parts(listener, whole, may_switch=True)
        if len(parts) > 1:
            return (yield from _mend(listener, parts))
    return result


def _mend(listener: Listener, parts: list[Hearing]) -> Asking[ChunkResult]:
    draft = Draft(listener, parts[0])
    for part in parts:
        yield from _Mender(listener, draft).settle(part)
    return draft.finished()


@dataclass(frozen=True)
class _Mender:
    listener: Listener
    draft: Draft
    retries: int = 0
    fills_hole: bool = False

    def settle(self, hearing: Hearing) -> Asking[None]:
        """Keep what is good of a hearing, and mend the rest."""
        if (sound := self._sound_words(hearing)) is not None:
            yield from self._after_derailing(hearing, sound)
            return
        listener = self.listener
        words = believable(listener, hearing, is_retry=self.retries > 0)
        words = yield from with_missing_groups(listener, hearing, words)
        holes = find_holes(listener, hearing.span, words)
        if not (words or holes or self.retries):
            self.draft.unreliable += brief_utterance(listener, hearing.span)
        strays = [] if self.retries else find_strays(words, holes)
        words = words[: len(words) - len(strays)]
        rejoined = rejoin_openers(listener, words)
        self.draft.insert(hearing, rejoined, fills_hole=self.fills_hole)
        if (placed := self.draft.words_in(hearing.span)) != words or strays:
            holes = find_holes(listener, hearing.span, placed)
        # The same question would get the same answer.
        is_stuck = self.retries > 0 and not words
        if self.retries < _MAX_RETRIES and (hearing.context or not is_stuck):
            asked = listener.without_context() if is_stuck else listener
            mender = replace(self, listener=asked, fills_hole=True)
            moved = [old for old, new in zip(words, rejoined, strict=True) if old != new]
            for hole in holes:
                yield from mender._fill(hole, hearing.language, moved)
        else:
            self._give_up(holes, hearing, hearing.words)
        if strays and not self.draft.has_replaced(strays):
            self.draft.insert(hearing, strays, fills_hole=False)

    def _fill(self, hole: Span, language: str, moved: list[ChunkWord]) -> Asking[None]:
        """`moved` has each opener that was rejoined and the word after it, at their first times."""
        hearing = yield from hear_again(self.listener, hole, language)
        for opener, following in zip(moved[::2], moved[1::2], strict=False):
            if hole.start < opener.end <= hole.end and (count := said_first(hearing.words, opener)):
                # It was said there after all, as in "So... um... I think".
                self.draft.restore(opener, following)
                rest = [word for word in hearing.words[count:] if word.start >= opener.end]
                hole = Span(opener.end, hole.end)
                if all(map(is_filler, rest)):
                    self._give_up(find_holes(self.listener, hole, []), hearing, rest)
                    return
                hearing = replace(hearing, span=hole, words=rest)
        yield from replace(self, retries=self.retries + 1).settle(hearing)

    def _give_up(self, holes: list[Span], failed: Hearing, words: list[ChunkWord]) -> None:
        unheard = self.draft.new_among(words) if holes else []
        for hole in holes:
            self.draft.unreliable += utterances_in(self.listener, hole, failed, unheard)

    def _sound_words(self, hearing: Hearing) -> int | None:
        """Say how many words came before the decoder left the rails, if it did."""
        if Guard.LOOPS not in self.listener.guards:
            return None
        faults = [find_loop(hearing.words)]
        if self.listener.options.task == "transcribe":
            faults.append(find_cram(hearing.words))
        # One that ran on without a visible loop went wrong at no known point.
        unknown = 0 if hearing.has_run_out else None
        return min((index for index in faults if index is not None), default=unknown)

    def _after_derailing(self, hearing: Hearing, sound: int) -> Asking[None]:
        listener, span = self.listener, hearing.span
        if listener.options.vad and not listener.speech_in(span):
            return
        may_retry = self.retries < _MAX_RETRIES
        plain = listener.without_context()
        if listener.options.prefix and span == listener.whole:
            # A live stream's settled words may have begun the loop, so this is no retry.
            afresh = replace(self, listener=listener.without_prefix())
            yield from afresh.settle((yield from afresh.listener.hear(span, hearing.language)))
        elif may_retry and span.length >= _MIN_SPLIT:
            # The context is worth one more chance, and may be what the decoder trips over.
            mender = replace(self, listener=plain) if self.retries else self
            yield from mender._retry(self._halves(span), hearing.language)
        elif may_retry and hearing.context:
            yield from replace(self, listener=plain)._retry([span], hearing.language)
        else:
            words = believable(listener, replace(hearing, words=hearing.words[:sound]), True)
            self.draft.insert(hearing, words, fills_hole=self.fills_hole)
            reached = words[-1].end if words else span.start
            self._give_up(
                find_holes(listener, Span(span.start, reached), words), hearing, hearing.words
            )
            self.draft.unreliable.append(Span(reached, span.end))

    def _retry(self, spans: list[Span], language: str) -> Asking[None]:
        for span in spans:
            hearing = yield from hear_again(self.listener, span, language)
            yield from replace(self, retries=self.retries + 1).settle(hearing)

    def _halves(self, span: Span) -> list[Span]:
        start, end = span.start + span.length // 4, span.end - span.length // 4
        middle = start + quietest_point(self.listener.samples[start:end])
        return [Span(span.start, middle), Span(middle, span.end)]
