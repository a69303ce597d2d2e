"""Stitches the results of a recording's chunks into one transcript, holding only its plain text.

Words stream through these steps, in this order:

1. `merge_chunks` and `make_times_monotonic` put each channel's words on one timeline.
2. `split_sentences` groups them, or a `ScriptAligner` times the user's script in their place.
3. `SpeakerAttribution` splits sentences where the speaker changes, and `SpeakerLabels` names them.
4. `postprocess` runs the text passes on each sentence, and `respell` the job's `replacements`.
5. A `TextMasker` masks personal data.
6. `segment_fields` makes it a segment.
"""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from stenofarm.catalog.models import verbatim_languages
from stenofarm.options import JobOptions
from stenofarm.text.replacements import Replacer
from stenofarm.text.unicode import spaced_after
from stenofarm.timebase import Span, to_seconds
from stenofarm.transcript.chunks import SpanResult, TimelineWord, is_spoken_form, written_by
from stenofarm.transcript.masking import Mask, TextMasker
from stenofarm.transcript.postprocess.passes import postprocess
from stenofarm.transcript.postprocess.respelling import respell
from stenofarm.transcript.stitching.gaps import Coverage
from stenofarm.transcript.stitching.language_vote import LanguageVote, untranscribed_warning
from stenofarm.transcript.stitching.segments import DECIMALS, Fields, segment_fields
from stenofarm.transcript.stitching.sentences import restore_chinese_punctuation, split_sentences
from stenofarm.transcript.stitching.speaker_labels import Label, SpeakerLabels
from stenofarm.transcript.stitching.speakers import SpeakerAttribution, Turn
from stenofarm.transcript.stitching.timeline import (
    make_times_monotonic,
    merge_chunks,
    split_by_channel,
)
from stenofarm.transcript.types import Gap, Media, Notice, Transcript

_Attributed = tuple[Label | None, list[TimelineWord]]

_WIDE_STOPS = tuple("。？！")
_UNKNOWN_MEDIA = Media()
_DEFAULT_OPTIONS = JobOptions()


class Stitcher:
    """Makes a transcript as it is read, and keeps no words.

    `chunks` come in order: all of them, or a prefix with the end of the last as `length`.
    `segments` can be read once, and the other methods describe what it has yielded so far.
    """

    def __init__(
        self,
        chunks: Iterable[SpanResult],
        *,
        length: int,
        damaged: Sequence[Span],
        model: str,
        options: JobOptions = _DEFAULT_OPTIONS,
        script: str | None = None,
        media: Media = _UNKNOWN_MEDIA,
        turns: Sequence[Turn] | None = None,
        notices: Sequence[Notice] = (),
        is_partial: bool = False,
        masks: Sequence[Mask] | None = None,
    ) -> None:
        self.duration = to_seconds(length)
        self._model, self._options, self._media = model, options, media
        self._notices = [*media.notices, *notices]
        self._texts: list[str] = []
        self._vote = LanguageVote()
        part = options.part_of(length)
        self._coverage = Coverage(length, part, damaged)
        self._samples_by_model: Counter[str] = Counter()
        self._untranscribed: set[str] = set()
        self._not_verbatim: set[str] = set()
        self._fallback_timed: set[str] = set()
        self._aligner = None
        if script is not None:
            # It loads NumPy, which a process that never meets a script can do without.
            from stenofarm.transcript.script_alignment.aligner import ScriptAligner

            self._aligner = ScriptAligner(script, options, part, is_partial=is_partial)
        self._is_partial = is_partial
        self._replacer = Replacer(options.replacements) if options.replacements else None
        self._masker = TextMasker(masks, options.redact_text == "hash") if masks else None
        self._labels = SpeakerLabels(turns or (), options.channel_names, media.channels)
        self.segments = self._segments(self._with_speakers(self._sentences(chunks, part), turns))

    def fields(self) -> Iterator[tuple[str, Any]]:
        """Yield the fields of a `Transcript`, in the order in which they are stored.

        Exhaust each iterator before asking for the next field, as later ones sum up the segments.
        The text comes in pieces, since joining them would hold all of it twice.
        """
        yield "duration", self.duration
        yield "segments", self.segments
        yield "model", self.models()[0]
        yield "models", self.models()
        yield "text", self._text_pieces()
        yield from zip(("language", "language_probability"), self.language(), strict=True)
        yield "language_probabilities", self._language_probabilities()
        yield "audio_track", self._media.track
        if self._aligner:
            yield "unspoken", iter(self._aligner.unspoken)
            yield "unscripted", iter(self._aligner.unscripted)
        yield "gaps", self.gaps()
        yield "warnings", self.warnings()

    def gaps(self) -> Iterator[Gap]:
        return self._coverage.gaps()

    def language(self) -> tuple[str | None, float | None]:
        """Return the language and its probability."""
        return next(iter(self._language_probabilities().items()), (None, None))

    def models(self) -> list[str]:
        """Return the models that wrote it, most speech first. Without words, the job's own."""
        return [model for model, _ in self._samples_by_model.most_common()] or [self._model]

    def warnings(self) -> list[Notice]:
        of_script = self._aligner.warnings() if self._aligner else ()
        of_model = [*self._vote.warnings(), *self._timing_warnings(), *self._verbatim_warnings()]
        if self._untranscribed:
            of_model.insert(0, untranscribed_warning(sorted(self._untranscribed)))
        of_model += self._masker.warnings() if self._masker else ()
        # A channel may still speak later.
        of_names = () if self._is_partial else self._labels.warnings()
        return [*self._coverage.warnings(), *of_model, *of_script, *of_names, *self._notices]

    def _sentences(self, chunks: Iterable[SpanResult], part: Span) -> Iterator[list[TimelineWord]]:
        tracked = self._coverage.track_unreliable(self._track_untranscribed(chunks))
        by_channel = split_by_channel(tracked, self._media.channels)
        channels = [make_times_monotonic(merge_chunks(each), part) for each in by_channel]
        if self._aligner:
            (mixed,) = channels
            yield from self._aligner.sentences(mixed, self._coverage)
            return
        if self._options.task != "translate":
            channels = list(map(restore_chinese_punctuation, channels))
        yield from heapq.merge(*map(split_sentences, channels), key=lambda words: words[0].start)

    def _track_untranscribed(self, chunks: Iterable[SpanResult]) -> Iterator[SpanResult]:
        for chunk in chunks:
            self._untranscribed.update(chunk[1].untranscribed_languages)
            yield chunk

    def _with_speakers(
        self, sentences: Iterable[list[TimelineWord]], turns: Sequence[Turn] | None
    ) -> Iterator[_Attributed]:
        """Label sentences by the turns. Without turns, named channels are the speakers."""
        attribution = None if turns is None else SpeakerAttribution(turns)
        for sentence in sentences:
            channel = sentence[0].source.channel
            if attribution:
                for speaker, words in attribution.split_by_speaker(sentence):
                    yield self._labels.label(speaker, channel), words
            elif channel is not None and self._options.channel_names:
                yield self._labels.label(channel, channel), sentence
            else:
                yield None, sentence

    def _segments(self, sentences: Iterable[_Attributed]) -> Iterator[Fields]:
        for label, words in sentences:
            source = words[0].source
            model = written_by(source, self._model)
            self._samples_by_model[model] += words[-1].end - words[0].start
            is_unsure = self._options.verbatim and not is_spoken_form(source)
            if is_unsure and source.language not in verbatim_languages(model):
                self._not_verbatim.add(source.language)
            if source.fallback_timing:
                self._fallback_timed.add(source.language)
            self._vote.add(words)
            self._coverage.add_sentence(words)
            # A script stays as its author wrote it.
            if not self._aligner and not (words := postprocess(words, self._options)):
                continue
            if self._replacer:
                is_masked = self._masker.covers if self._masker else None
                words = respell(words, self._replacer, is_masked)
            if self._masker and not (words := self._masker.apply(words)):
                continue
            text = "".join([word.text for word in words])
            if self._texts and (source.channel is not None or self._follows_wide_stop()):
                text = spaced_after(self._texts[-1], text)
            if self._texts or text.strip():
                self._texts.append(text)
            speaker = label.text if label else None
            fields = segment_fields(words, text, self._options.word_timestamps, speaker)
            if label and label.is_name:
                fields["speaker_named"] = True
            if self._options.allow_fallback:
                fields["model"] = model
            yield fields

    def _follows_wide_stop(self) -> bool:
        """Return whether the last full stop was made full-width, and so lost its space."""
        return not self._aligner and self._texts[-1].endswith(_WIDE_STOPS)

    def _text_pieces(self) -> list[str]:
        texts = self._texts
        while texts and not texts[-1].strip():
            texts.pop()
        if texts:
            texts[0] = texts[0].lstrip()
            texts[-1] = texts[-1].rstrip()
        return texts

    def _language_probabilities(self) -> dict[str, float]:
        return {code: round(share, DECIMALS) for code, share in self._vote.shares().items()}

    def _timing_warnings(self) -> Iterator[Notice]:
        if languages := ", ".join(sorted(self._fallback_timed)):
            message = (
                f"The forced aligner does not know every language here ({languages}), so word "
                "times may be less exact."
            )
            yield Notice(code="fallback_timing", message=message)

    def _verbatim_warnings(self) -> Iterator[Notice]:
        if uncovered := ", ".join(sorted(self._not_verbatim)):
            message = (
                f"verbatim does not cover every language here ({uncovered}), so fillers and false "
                "starts may be missing. A prompt that has some fillers helps."
            )
            yield Notice(code="not_verbatim", message=message)


def stitch(chunks: Iterable[SpanResult], **arguments: Any) -> Transcript:
    """Return the whole transcript of a recording that is short enough to hold in memory.

    The `arguments` are those of `Stitcher`.
    """
    fields = {
        name: list(value) if isinstance(value, Iterator) else value
        for name, value in Stitcher(chunks, **arguments).fields()
    }
    return Transcript.model_validate(fields | {"text": "".join(fields["text"])})
