"""What the words add to diarization: which segments are speech, and where short replies lie."""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from stenofarm.audio.pcm import Mono
from stenofarm.diarization.embeddings import (
    SpeakerNetworks,
    SpeakerSegment,
    l2_normalise,
    pairwise_dots,
)
from stenofarm.diarization.speakers import Speakers, merge_turns
from stenofarm.timebase import Span, complement, to_samples, union
from stenofarm.transcript.chunks import SpanResult, TimelineWord, to_timeline_words
from stenofarm.transcript.stitching.sentences import split_sentences
from stenofarm.transcript.stitching.speakers import SpeakerAttribution, Turn

# A longer sentence has segments of its own, and a shorter one shows nothing of its voice.
_MIN_SENTENCE, _MAX_SENTENCE = to_samples(0.12), to_samples(1.5)
# A pause this long ends a reply too, where the model wrote no full stop.
_PAUSE = to_samples(0.5)
# Word times are not exact.
_PADDING = to_samples(0.05)
# By how much another speaker's cosine must beat that of the speaker whom the turns suggest.
_MARGIN = 0.05


class WordTimes:
    """The middle of every word, by channel, at 8 bytes a word."""

    def __init__(self, results: Iterable[SpanResult]) -> None:
        middles: dict[int | None, array[int]] = defaultdict(lambda: array("q"))
        for span, result in results:
            middles[result.channel].extend(
                span.start + (w.start + w.end) // 2 for w in result.words
            )
        self._middles = {channel: np.sort(each) for channel, each in middles.items() if each}

    @property
    def channels(self) -> list[int | None]:
        """The channels that have a word. A downmix is None."""
        return list(self._middles)

    def discount_wordless(self, segments: Iterable[SpeakerSegment]) -> list[SpeakerSegment]:
        """Keep the segments without a word out of clustering, so that noise makes no speaker.

        Those of a channel without any word are dropped, or it would count as a speaker.
        """
        kept = []
        for segment in segments:
            # Segments have a channel and words have none, if only diarization used the channels.
            middles = self._middles.get(segment.channel, self._middles.get(None))
            if middles is not None:
                first, last = np.searchsorted(middles, [segment.start, segment.end])
                kept.append(segment if first < last else replace(segment, clean_samples=0))
        return kept


def reassign_short_sentences(
    networks: SpeakerNetworks, speakers: Speakers, chunks: Iterable[tuple[SpanResult, Mono]]
) -> list[Turn]:
    """Return the turns, with each short sentence moved to the speaker whom it sounds most like.

    Segmentation often runs a reply and the next question into one local speaker, or leaves the
    reply too short for an embedding. `chunks` is not read if no channel has two speakers.
    """
    if len(set(speakers.channels)) == len(speakers.channels):
        return speakers.turns
    attribution, centroids = SpeakerAttribution(speakers.turns), speakers.centroids
    gained: list[Turn] = []
    lost: dict[int, list[Span]] = defaultdict(list)
    for (span, result), samples in chunks:
        for words in _short_sentences(to_timeline_words(result, span.start)):
            assigned = [speaker for speaker, _ in attribution.split_by_speaker(words)]
            channel = speakers.channels[assigned[0]] if assigned[0] >= 0 else None
            candidates = speakers.on_channel(channel)
            if len(candidates) < 2 or len(assigned) > 1:
                continue
            start, end = words[0].start, words[-1].end
            clip = samples[max(start - span.start - _PADDING, 0) : end - span.start + _PADDING]
            if len(clip) < _MIN_SENTENCE:
                continue
            embedding = l2_normalise(networks.embed(clip)[None].astype(np.float64))
            cosines = pairwise_dots(embedding, centroids)[0]
            best = max(candidates, key=cosines.__getitem__)
            if cosines[best] - cosines[assigned[0]] > _MARGIN:
                gained.append(Turn(start, end, best, channel))
                lost[assigned[0]].append(Span(start, end))
    lost = {speaker: union(spans) for speaker, spans in lost.items()}
    kept = (part for t in speakers.turns for part in _without(t, lost.get(t.speaker, ())))
    return merge_turns([*kept, *gained])


def _short_sentences(words: list[TimelineWord]) -> Iterator[list[TimelineWord]]:
    for sentence in split_sentences(words):
        gaps = enumerate((after.start - word.end for word, after in pairwise(sentence)), 1)
        for first, last in pairwise([0, *(at for at, gap in gaps if gap > _PAUSE), len(sentence)]):
            if _MIN_SENTENCE <= sentence[last - 1].end - sentence[first].start <= _MAX_SENTENCE:
                yield sentence[first:last]


def _without(turn: Turn, spans: Sequence[Span]) -> list[Turn]:
    """Return the parts of a turn that none of the sorted, disjoint `spans` covers."""
    first = bisect_right(spans, turn.start, key=lambda span: span.end)
    last = bisect_left(spans, turn.end, key=lambda span: span.start)
    parts = complement(spans[first:last], Span(turn.start, turn.end))
    return [replace(turn, start=part.start, end=part.end) for part in parts]
