"""Favours phrases: a little at their first token, and more once one is under way.

Decoding is greedy, so a false start cannot be taken back, and the first token has to be nearly the
model's own choice. After it, the model's doubt is mostly about spelling.
"""

import unicodedata
from collections.abc import Iterator, Sequence

from stenofarm.filters import Vocabulary
from stenofarm.speech.steering.bias import ROOT, BiasTable, Edge
from stenofarm.text.unicode import is_unspaced

# In nats, at a strength of 1.
START_BIAS = 2.0
CONTINUATION_BIAS = 5.0

# The state before a chunk's first token, which has no space before it in some models.
_OPENING = 1
_LIST_MARKS = (",", ".", "，", "、", "。")


def boost_table(vocabulary: Vocabulary, phrases: Sequence[str], strength: float) -> BiasTable:
    start, continuation = strength * START_BIAS, strength * CONTINUATION_BIAS
    # Each edge has its whole bias here.
    states: list[dict[int, Edge]] = [{}, {}]
    first_token_by_end = {}
    for phrase in phrases:
        for tokens, starts_word in _spellings(vocabulary, phrase):
            state = ROOT
            for token in tokens:
                if token not in states[state]:
                    states[state][token] = Edge(0, len(states))
                    states.append({})
                bias, target = states[state][token]
                bias = max(bias, start * starts_word) if state == ROOT else continuation
                states[state][token], state = Edge(bias, target), target
            first_token_by_end[state] = tokens[0]

    root = states[ROOT]
    states[_OPENING] = {token: Edge(start, edge.target) for token, edge in root.items()}
    marks = [tokens[0] for tokens in map(vocabulary.encode, _LIST_MARKS) if len(tokens) == 1]
    for end, first in first_token_by_end.items():
        # A phrase gets no help to follow itself, which is how a loop begins.
        again = {mark: Edge(0, end) for mark in marks} if not states[end] else {}
        states[end] = {**again, first: Edge(0, root[first].target), **states[end]}
    return BiasTable.of([root, *(_beyond(root, edges) for edges in states[1:])], _OPENING)


def _spellings(vocabulary: Vocabulary, phrase: str) -> Iterator[tuple[list[int], bool]]:
    """Give the ways to write a phrase in tokens, and whether each is sure to start a word."""
    phrase = unicodedata.normalize("NFC", phrase.strip())
    for text in dict.fromkeys(filter(None, (phrase, phrase[:1].upper() + phrase[1:]))):
        yield vocabulary.encode(f" {text}"), not is_unspaced(text[0])
        yield vocabulary.encode(text), is_unspaced(text[0])
        if all(map(is_unspaced, text)):
            yield [token for character in text for token in vocabulary.encode(character)], True


def _beyond(root: dict[int, Edge], edges: dict[int, Edge]) -> dict[int, Edge]:
    """The root's biases hold in every state, so a state adds only the difference."""
    return {
        token: Edge(bias - (root[token].bias if token in root else 0), target)
        for token, (bias, target) in edges.items()
    }
