"""Edits that give random weights the traits of trained ones that are hard on an engine."""

from tests.qwen3.sizes import DECODER, EMBEDDING, ENCODER, HEAD
from tests.qwen3.vocabulary import AUDIO_START, TURN_START, build_vocabulary
from tests.qwen3.weights import Values

SHARPNESS, AUDIO_WEIGHT, TOKEN_WEIGHT = 1.5, 3.0, 8.0
CHANNELS = [5, 70]
# A value that float16 cannot hold, and a factor.
MASSIVE, LOUD = 1e5, 30.0


def lively(name: str, values: Values) -> None:
    """Left alone, random attention averages everything, and the decoder repeats one token."""
    if name.endswith("q_norm.weight") or (name.startswith(ENCODER) and "q_proj" in name):
        values *= SHARPNESS
    elif name == f"{ENCODER}conv_out.weight":
        values *= AUDIO_WEIGHT
    elif name in (EMBEDDING, HEAD):
        values *= TOKEN_WEIGHT
    elif name == f"{DECODER}norm.weight":
        # With gains of both signs, a tied head no longer favours the token that was just read.
        values[::2] *= -1
        values /= TOKEN_WEIGHT


def massive_first_token(name: str, values: Values) -> None:
    """The token that opens a prompt fills two channels of the residual beyond float16's range."""
    if name == EMBEDDING:
        vocabulary = build_vocabulary(aligner=False)
        for token in (TURN_START, AUDIO_START):
            values[vocabulary[token], CHANNELS] = MASSIVE, -MASSIVE


def loud_norm_channels(name: str, values: Values) -> None:
    """Norms amplify two channels on the way into the products, whose weights undo it."""
    if not name.startswith(DECODER):
        return
    if name.endswith("layernorm.weight"):
        values[CHANNELS] *= LOUD
    elif name.endswith(tuple(f"{part}_proj.weight" for part in ("q", "k", "v", "gate", "up"))):
        values[:, CHANNELS] /= LOUD


def loud_feed_forward_units(name: str, values: Values) -> None:
    if name.endswith("up_proj.weight"):
        values[CHANNELS] *= LOUD
    elif name.endswith("down_proj.weight"):
        values[:, CHANNELS] /= LOUD


def loud_key_channels(name: str, values: Values) -> None:
    """These end up in the cache. Both halves of a pair that turns are scaled alike."""
    if name.endswith(("k_norm.weight", "q_norm.weight")):
        pair = [len(values) // 2 - 1, len(values) - 1]
        values[pair] *= LOUD if name.endswith("k_norm.weight") else 1 / LOUD


OUTLIERS = (massive_first_token, loud_norm_channels, loud_feed_forward_units, loud_key_channels)
