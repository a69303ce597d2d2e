"""Follows a change of language inside a chunk.

A model names the language that a chunk begins in, and is sure of it. It then skips, garbles or
translates what is in another. Only a stretch that is heard alone tells its own language.
"""

from dataclasses import replace
from itertools import groupby, pairwise

from stenofarm.speech.guards.asking import Asking
from stenofarm.speech.guards.hearing import Guard, Hearing, Listener
from stenofarm.speech.guards.inventions import DOUBTFUL_LOGPROB, phrases
from stenofarm.timebase import Span, to_samples
from stenofarm.transcript.chunks import mean_logprob

# Less speech is too little to tell a language by.
_MIN_SPEECH = to_samples(1.5)
_MIN_PIECE = to_samples(2)
_MIN_FINE_PIECE = to_samples(0.7)
_CONVINCING_PROBABILITY = 0.8
# A phrase below this may have been in another language. Few others are.
_STRAINED_LOGPROB = -0.6
_MARGIN = to_samples(0.2)


def hear_in_parts(listener: Listener, whole: Hearing, may_switch: bool) -> Asking[list[Hearing]]:
    """Give a hearing for each stretch that is in one language. Together they are the chunk."""
    if len(whole.result.language_probabilities) == 1:
        # The job or the checkpoint leaves no choice.
        return [whole]
    if Guard.LANGUAGES not in listener.guards:
        return [whole]
    if not (may_switch or (yield from _hides_a_switch(listener, whole))):
        return [whole]
    pieces = yield from _hear_pieces(listener, [whole], _MIN_PIECE)
    if all(piece.language == whole.language for piece in filter(_is_convincing, pieces)):
        return [whole]
    # The change may have come inside a piece, and confused the model there too.
    confused = [piece for piece in pieces if not _is_convincing(piece)]
    finer = yield from _hear_pieces(listener, confused, _MIN_FINE_PIECE)
    pieces = sorted([*filter(_is_convincing, pieces), *finer], key=lambda piece: piece.span)

    sure = list(filter(_is_convincing, pieces))
    known = {whole.language, *(piece.language for piece in sure)}
    parts = []
    for language, run in groupby(pieces, lambda piece: _language_of(piece, sure, known)):
        parts.append((yield from _hear_together(listener, list(run), language)))
    return parts


def hear_again(listener: Listener, span: Span, language: str) -> Asking[Hearing]:
    """Hear a stretch in the `language` around it, unless it is clearly in another."""
    if _is_open(listener) and span.length >= _MIN_PIECE:
        hearing = yield from listener.hear(span)
        if hearing.language == language or _is_convincing(hearing):
            return hearing
    return (yield from listener.hear(span, language))


def _hear_together(listener: Listener, pieces: list[Hearing], language: str) -> Asking[Hearing]:
    """The language is given now, so its probability is the one that the pieces had for it."""
    if len(pieces) == 1 and pieces[0].language == language:
        return pieces[0]
    span = Span(pieces[0].span.start, pieces[-1].span.end)
    hearing = yield from listener.hear(span, language)
    votes = sum(p.result.language_probabilities.get(language, 0) * p.span.length for p in pieces)
    return replace(hearing, result=hearing.result.with_language_probability(votes / span.length))


def _is_open(listener: Listener) -> bool:
    options = listener.options
    has_choice = options.language is None and len(options.languages) != 1
    return has_choice and Guard.LANGUAGES in listener.guards


def _is_convincing(hearing: Hearing) -> bool:
    return (
        hearing.probability >= _CONVINCING_PROBABILITY
        and sum(word.end - word.start for word in hearing.words) >= _MIN_SPEECH
        and mean_logprob(hearing.words) >= DOUBTFUL_LOGPROB
        and not hearing.has_run_out
    )


def _hides_a_switch(listener: Listener, whole: Hearing) -> Asking[bool]:
    """This costs at most one attempt."""
    if listener.options.task == "translate" and whole.probability >= _CONVINCING_PROBABILITY:
        # A translation's phrases are seldom sure, and the model translates a second language too.
        return False
    if whole.has_run_out or not (suspect := _most_suspect(whole)):
        return False
    around = Span(max(suspect.start - _MARGIN, 0), min(suspect.end + _MARGIN, whole.span.end))
    alone = yield from listener.hear(around)
    return alone.language != whole.language and _is_convincing(alone)


def _most_suspect(whole: Hearing) -> Span | None:
    """Give the phrase that the model was least sure of, if there is reason to doubt it."""
    long = [each for each in phrases(whole.words) if each[-1].end - each[0].start >= _MIN_PIECE]
    worst = min(long, key=mean_logprob, default=None)
    if not worst or (
        mean_logprob(worst) >= _STRAINED_LOGPROB and whole.probability >= _CONVINCING_PROBABILITY
    ):
        return None
    start, end = worst[0].start, worst[-1].end
    if len(worst) == len(whole.words):
        start = (start + end) // 2
    return Span(start, end) if end - start >= _MIN_PIECE else None


def _hear_pieces(listener: Listener, wholes: list[Hearing], least: int) -> Asking[list[Hearing]]:
    pieces = []
    for whole in wholes:
        for span in _cut(listener, whole.span, least):
            pieces.append(whole if span == whole.span else (yield from listener.hear(span)))
    return pieces


def _cut(listener: Listener, whole: Span, least: int) -> list[Span]:
    """Cut at the longest pauses first, wherever that leaves enough speech on both sides."""
    speech = listener.speech_in(whole)
    pauses = [Span(before.end, after.start) for before, after in pairwise(speech)]
    cuts = [whole.start, whole.end]

    def speech_between(start: int, end: int) -> int:
        return sum(span.length for span in speech if start <= span.start < end)

    for pause in sorted(pauses, key=lambda pause: -pause.length):
        cut = (pause.start + pause.end) // 2
        before, after = max(c for c in cuts if c < cut), min(c for c in cuts if c > cut)
        if min(speech_between(before, cut), speech_between(cut, after)) >= least:
            cuts.append(cut)
    return [Span(start, end) for start, end in pairwise(sorted(cuts))]


def _language_of(piece: Hearing, sure: list[Hearing], known: set[str]) -> str:
    """A doubtful piece keeps a language that the chunk is known to have, or takes a neighbour's."""
    if piece.language in known:
        return piece.language
    return min(sure, key=lambda other: abs(other.span.start - piece.span.start)).language
