"""Puts the results of a recording's chunks together as one transcript."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from stenofarm.catalog.models import verbatim_languages
from stenofarm.text.unicode import spaced_after
from stenofarm.timebase import Span, to_seconds
from stenofarm.transcript.channels import by_channel
from stenofarm.transcript.chunks import Chunk, PlacedWord
from stenofarm.transcript.clauses import with_clause_marks
from stenofarm.transcript.gaps import Coverage
from stenofarm.transcript.script.alignment import Alignment
from stenofarm.transcript.segments import DECIMALS, Fields, segment_fields
from stenofarm.transcript.sentences import find_sentences
from stenofarm.transcript.speakers import Attribution, Turn
from stenofarm.transcript.timeline import in_order, join_chunks
from stenofarm.transcript.types import Gap, Media, Notice, Segment, Transcript, Unscripted, Unspoken
from stenofarm.transcript.vote import LanguageVote
from stenofarm.transcript.wording import Wording, reworded

_Spoken = tuple[str | None, list[PlacedWord]]

_WIDE_STOPS = tuple("。？！")
_UNKNOWN_MEDIA = Media()
_AS_RECOGNISED = Wording()


class Stitching:
    """A transcript that is made as it is read, and keeps no words.

    Take the chunks in order: all of them, or a prefix with the end of the last as `length`.
    `segments` can be read once, and the other methods speak of what it has given.
    """

    def __init__(
        self,
        chunks: Iterable[Chunk],
        *,
        length: int,
        damaged: Sequence[Span],
        model: str,
        word_timestamps: bool,
        notices: Sequence[Notice] = (),
        media: Media = _UNKNOWN_MEDIA,
        wording: Wording = _AS_RECOGNISED,
        is_partial: bool = False,
        turns: Sequence[Turn] | None = None,
    ) -> None:
        self.duration = to_seconds(length)
        self.model = model
        self.audio_track = media.track
        self._notices = [*media.notices, *notices]
        self._wording = wording
        self._texts: list[str] = []
        self._vote = LanguageVote()
        self._coverage = Coverage(length, damaged)
        self._languages: set[str] = set()
        self._fallback_timed: set[str] = set()
        self._alignment = None
        if wording.script is not None:
            self._alignment = Alignment(wording, length, is_partial=is_partial)
        sentences = self._sentences(chunks, length, media)
        self.segments = self._segments(_by_speaker(sentences, turns), word_timestamps)

    def text(self) -> list[str]:
        """Give the running text in pieces, as joining them would hold all of it again."""
        texts = self._texts
        while texts and not texts[-1].strip():
            texts.pop()
        if texts:
            texts[0] = texts[0].lstrip()
            texts[-1] = texts[-1].rstrip()
        return texts

    def language(self) -> tuple[str | None, float | None]:
        """Give the language and its probability."""
        return next(iter(self.language_probabilities().items()), (None, None))

    def language_probabilities(self) -> dict[str, float]:
        return {code: round(share, DECIMALS) for code, share in self._vote.shares().items()}

    def gaps(self) -> Iterator[Gap]:
        return self._coverage.gaps()

    def warnings(self) -> list[Notice]:
        of_script = self._alignment.warnings() if self._alignment else ()
        of_model = [*self._vote.warnings(), *self._timing_warnings(), *self._verbatim_warnings()]
        return [*self._coverage.warnings(), *of_model, *of_script, *self._notices]

    def unspoken(self) -> list[Unspoken] | None:
        return self._alignment.unspoken if self._alignment else None

    def unscripted(self) -> list[Unscripted] | None:
        return self._alignment.unscripted if self._alignment else None

    def _timing_warnings(self) -> Iterator[Notice]:
        if languages := ", ".join(sorted(self._fallback_timed)):
            message = (
                f"The forced aligner does not know every language here ({languages}), so word "
                "times may be less exact."
            )
            yield Notice(code="fallback_timing", message=message)

    def _verbatim_warnings(self) -> Iterator[Notice]:
        tidied = ", ".join(sorted(self._languages - verbatim_languages(self.model)))
        if self._wording.verbatim and tidied:
            message = (
                f"verbatim does not cover every language here ({tidied}), so fillers and false "
                "starts may be missing. A prompt that has some fillers helps."
            )
            yield Notice(code="not_verbatim", message=message)

    def _sentences(
        self, chunks: Iterable[Chunk], length: int, media: Media
    ) -> Iterator[list[PlacedWord]]:
        channels = by_channel(self._coverage.noting_failures(chunks), media.channels)
        heard = [in_order(join_chunks(each), length) for each in channels]
        if self._alignment:
            (mixed,) = heard
            yield from self._alignment.sentences(mixed, self._coverage)
            return
        if not self._wording.is_translation:
            heard = list(map(with_clause_marks, heard))
        yield from heapq.merge(*map(find_sentences, heard), key=lambda words: words[0].start)

    def _segments(self, sentences: Iterable[_Spoken], with_words: bool) -> Iterator[Fields]:
        for speaker, words in sentences:
            source = words[0].source
            self._languages.add(source.language)
            if source.fallback_timing:
                self._fallback_timed.add(source.language)
            self._vote.add(words)
            self._coverage.add_sentence(words)
            if not (words := reworded(words, self._wording)):
                continue
            text = "".join([word.text for word in words])
            if self._texts and (source.channel is not None or self._follows_wide_stop()):
                text = spaced_after(self._texts[-1], text)
            if self._texts or text.strip():
                self._texts.append(text)
            yield segment_fields(words, text, with_words, speaker)

    def _follows_wide_stop(self) -> bool:
        """The space after a full stop goes when that is made full-width. A script keeps its own."""
        return not self._alignment and self._texts[-1].endswith(_WIDE_STOPS)


def _by_speaker(
    sentences: Iterable[list[PlacedWord]], turns: Sequence[Turn] | None
) -> Iterator[_Spoken]:
    if turns is None:
        return ((None, words) for words in sentences)
    return chain.from_iterable(map(Attribution(turns).parts, sentences))


def stitch(
    chunks: Iterable[Chunk],
    *,
    length: int,
    damaged: Sequence[Span],
    model: str,
    word_timestamps: bool,
    media: Media = _UNKNOWN_MEDIA,
    wording: Wording = _AS_RECOGNISED,
    turns: Sequence[Turn] | None = None,
) -> Transcript:
    """Give a whole `Stitching` at once, for a recording that is short enough to hold."""
    stitching = Stitching(
        chunks,
        length=length,
        damaged=damaged,
        model=model,
        word_timestamps=word_timestamps,
        media=media,
        wording=wording,
        turns=turns,
    )
    segments = [Segment.model_validate(fields) for fields in stitching.segments]
    language, language_probability = stitching.language()
    return Transcript(
        text="".join(stitching.text()),
        language=language,
        language_probability=language_probability,
        duration=stitching.duration,
        model=model,
        segments=segments,
        gaps=list(stitching.gaps()),
        warnings=stitching.warnings(),
        language_probabilities=stitching.language_probabilities(),
        audio_track=stitching.audio_track,
        unspoken=stitching.unspoken(),
        unscripted=stitching.unscripted(),
    )
