"""Biases that depend on what has been said, in a form that every back end applies natively."""

from array import array
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

ROOT = 0


class Edge(NamedTuple):
    bias: float
    target: int


@dataclass(frozen=True, eq=False)
class BiasTable:
    """An automaton over tokens. State `s` has the edges `starts[s]:starts[s + 1]`, by token.

    In any state, the biases of its own edges and of the root's are added to their tokens' logits. A
    token then follows the state's own edge, or else the root's, or else leads to the root.
    """

    starts: NDArray[np.uint32]
    tokens: NDArray[np.uint32]
    biases: NDArray[np.float32]
    targets: NDArray[np.uint32]
    state: int = ROOT

    @classmethod
    def of(cls, states: Iterable[Mapping[int, Edge]], state: int = ROOT) -> Self:
        """Take each state's edges by their tokens. There may be millions, so none is kept."""
        starts, tokens, biases, targets = array("I", [0]), array("I"), array("f"), array("I")
        for edges in states:
            for token, edge in sorted(edges.items()):
                tokens.append(token)
                biases.append(edge.bias)
                targets.append(edge.target)
            starts.append(len(tokens))
        return cls(np.array(starts), np.array(tokens), np.array(biases), np.array(targets), state)

    def after(self, tokens: Iterable[int]) -> Self:
        state = self.state
        for token in tokens:
            edges = self._edges(state, token)
            state = int(self.targets[edges[0]]) if edges else ROOT
        return replace(self, state=state)

    def bias(self, token: int) -> float:
        return float(sum(self.biases[edge] for edge in self._edges(self.state, token)))

    def _edges(self, state: int, token: int) -> list[int]:
        """Give the token's edge from the state and then from the root, where it has them."""
        edges = []
        for source in dict.fromkeys((state, ROOT)):
            start, stop = self.starts[source : source + 2].tolist()
            edge = start + int(self.tokens[start:stop].searchsorted(np.uint32(token)))
            if edge < stop and self.tokens[edge] == token:
                edges.append(edge)
        return edges
