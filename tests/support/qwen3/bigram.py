"""Turns a random decoder into a table of which token follows which, so that it says a sentence.

The head is tied to the embedding, as published, so the table lives in the first feed-forward layer:
each unit fires on one token's embedding and writes the embedding of the next.
"""

import math
import re
from itertools import pairwise

import numpy as np

from tests.support.qwen3.sizes import DECODER, EMBEDDING, Size
from tests.support.qwen3.vocabulary import (
    LANGUAGES,
    TRANSCRIPT,
    TURN_END,
    SyntheticVocabulary,
    name_tokens,
    spell,
)
from tests.support.qwen3.weights import LOGIT_SPREAD, Edit, Values

TABLE = f"{DECODER}layers.0.mlp."
# The other layers still run and the audio still moves the logits, but too little to change a token.
MUFFLING = 0.005
# A word with the space before it, a few letters of a script without spaces, or any other character.
PIECE = re.compile(r" ?[A-Za-z]+| ?\w{1,2}|.", re.DOTALL)


def header_tokens(language: str) -> list[str]:
    """Return the prompt's last token and all that follows it up to the transcript."""
    if language not in (*LANGUAGES, "None"):
        raise ValueError(f"{language!r} is neither 'None' nor the name of one of the languages")
    return [spell("\n"), "language", *name_tokens(language), TRANSCRIPT]


def distinct_pieces(sentence: str, taken: list[str]) -> list[str]:
    """Cut `sentence` into tokens that all differ, since each can have one successor only."""
    pieces, pending = [], ""
    for part in PIECE.findall(sentence):
        pending += spell(part)
        if pending not in (*taken, *pieces):
            pieces.append(pending)
            pending = ""
    while pending in (*taken, *pieces):
        if not pieces:
            raise ValueError(f"a table cannot say {sentence!r}, which is a token of its header")
        pending = pieces.pop() + pending
    return [*pieces, pending] if pending else pieces


def saying(spellings: list[str], vocabulary: SyntheticVocabulary, size: Size, seed: int) -> Edit:
    """Return the edit that makes each of `spellings` lead to the next, and the last to the end."""
    chain = [vocabulary[spelling] for spelling in (*spellings, TURN_END)]
    if len(chain) > size.inner:
        raise ValueError(f"the sentence needs {len(chain)} tokens; this size holds {size.inner}")
    # Random signs are near enough to orthogonal, and exact in any arithmetic.
    signs = np.random.default_rng(seed).choice([-1.0, 1.0], (len(chain), size.width))
    directions = signs / math.sqrt(size.width)

    def edit(name: str, values: Values) -> None:
        if name == EMBEDDING:
            values[chain] = LOGIT_SPREAD * directions
        elif name.startswith(TABLE):
            writes = name.endswith("down_proj.weight")
            units = values.T if writes else values
            units[:] = 0
            for unit, (token, successor) in enumerate(pairwise(directions)):
                units[unit] = successor if writes else token
        elif name.startswith(DECODER) and name.endswith(("o_proj.weight", "down_proj.weight")):
            values *= MUFFLING

    return edit
