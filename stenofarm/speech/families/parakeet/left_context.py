"""Joins a request's left context to its audio, and takes the context's words out again.

Given only a word or two, Parakeet often writes them in another language, or takes digits for other
words. A few seconds of earlier speech prevent most of that, even if they are in another language.
"""

from dataclasses import replace

import numpy as np

from stenofarm.speech.family import DecodeRequest, Hypothesis
from stenofarm.speech.guards.missed_speech import words_within
from stenofarm.timebase import Span


def with_left_context(request: DecodeRequest) -> DecodeRequest:
    if request.left_context is None:
        return request
    return replace(request, samples=np.concatenate([request.left_context, request.samples]))


def without_left_context(hypothesis: Hypothesis, request: DecodeRequest) -> Hypothesis:
    if request.left_context is None:
        return hypothesis
    shifted = hypothesis.shifted(-len(request.left_context))
    return replace(shifted, words=words_within(shifted.words, Span(0, len(request.samples))))
