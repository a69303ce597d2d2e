"""Word times from Whisper's cross-attention, for its own text or another model's."""

from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from typing import Generic

from stenofarm.speech.aligners import Utterance, make_spans_monotonic
from stenofarm.speech.backend import AlignRequest, Clip, CrossAttentionBackend, Floats
from stenofarm.speech.families.whisper.settings import WhisperSettings
from stenofarm.speech.word_timing import time_words
from stenofarm.text.unicode import normalise_word
from stenofarm.timebase import Span

# The language whose prompt serves for one that the checkpoint lacks.
_NEAREST = {"yue": "zh"}


def spans_from_attention(
    attention: Floats,
    count: int,
    words: Sequence[tuple[str, range]],
    samples: Floats,
    settings: WhisperSettings,
) -> list[Span]:
    """`words` are texts, with their places among the last `count` tokens that were forced."""
    # The model looks at a token's sound while predicting it, one step before it is the input.
    # The row before those and the row after take the audio before and after the words.
    rows = [(text, range(places.start + 1, places.stop + 1)) for text, places in words]
    return time_words(attention[:, -count - 2 :], rows, samples, offset=settings.timing.offset)


class CrossAttentionAligner(Generic[Clip]):
    def __init__(self, backend: CrossAttentionBackend[Clip], settings: WhisperSettings) -> None:
        self._backend = backend
        self._settings = settings

    def time(self, utterances: Sequence[Utterance]) -> list[list[Span]]:
        return [self._time(utterance) if utterance.words else [] for utterance in utterances]

    def _time(self, utterance: Utterance) -> list[Span]:
        settings, samples = self._settings, utterance.samples
        language = utterance.language
        if language not in settings.language_tokens:
            language = _NEAREST.get(language, "en")
        prompt = settings.task_prompt(language)
        room = settings.context - len(prompt)
        pieces = [self._pieces(word) for word in utterance.words]
        if sum(len(spoken) + len(marks) for spoken, marks in pieces) > room:
            # Scripts that Whisper spells byte by byte can overflow. A word's start still places it.
            most = _longest_that_fits([len(spoken) for spoken, _ in pieces], room)
            pieces = [(spoken[:most], []) for spoken, _ in pieces[:room]]
        tokens = [token for piece in pieces for token in chain(*piece)]
        starts = accumulate((len(spoken) + len(marks) for spoken, marks in pieces), initial=0)
        places = [
            range(start, start + len(spoken))
            for (start, _), (spoken, _) in zip(pairwise(starts), pieces, strict=True)
        ]
        (clip,) = self._backend.open([samples])
        (attention,) = self._backend.align(
            [AlignRequest(clip, prompt + tokens, settings.timing.heads)]
        )
        words = list(zip(utterance.words, places, strict=False))
        spans = spans_from_attention(attention, len(tokens), words, samples, settings)
        unplaced = [Span(len(samples), len(samples))] * (len(utterance.words) - len(spans))
        return make_spans_monotonic(spans + unplaced, len(samples))

    def _pieces(self, word: str) -> tuple[list[int], list[int]]:
        """A word's tokens, and those of its closing punctuation, which takes the pause after it."""
        end = max(
            (index + 1 for index, c in enumerate(word) if normalise_word(c)), default=len(word)
        )
        encode = self._settings.vocabulary.encode
        return encode(word[:end]), encode(word[end:])


def _longest_that_fits(lengths: Sequence[int], room: int) -> int:
    fitting = (n for n in range(1, max(lengths) + 1) if sum(min(n, m) for m in lengths) <= room)
    return max(fitting, default=1)
