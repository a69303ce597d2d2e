"""Edits that give random weights the traits of trained ones that are hard on an engine."""

from tests.support.qwen3.sizes import DECODER, EMBEDDING, ENCODER, HEAD
from tests.support.qwen3.vocabulary import AUDIO_START, TURN_START, build_vocabulary
from tests.support.qwen3.weights import Values

SHARPNESS, AUDIO_WEIGHT, TOKEN_WEIGHT = 1.5, 3.0, 8.0
CHANNELS = [5, 70]
# A channel that is cleared for the first token's use, and the unit that reads it.
MARK = 9
# A value that float16 cannot hold, and a factor.
MASSIVE, LOUD = 2e5, 1000.0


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
    """A unit fires on the token that opens a prompt, and writes more than float16 can hold."""
    first = f"{DECODER}layers.0."
    if name == EMBEDDING:
        vocabulary = build_vocabulary(aligner=False)
        values[:, MARK] = 0
        values[[vocabulary[TURN_START], vocabulary[AUDIO_START]], MARK] = 1
    elif name.startswith((f"{ENCODER}proj2", f"{first}self_attn.o_proj")):
        values[MARK] = 0
    elif name.startswith((f"{first}mlp.gate_proj", f"{first}mlp.up_proj")):
        values[MARK] = 0
        values[MARK, MARK] = MASSIVE**0.5
    elif name.startswith(f"{first}mlp.down_proj"):
        values[:, MARK] = 0
        values[CHANNELS, MARK] = 1, -1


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


def dominant_feed_forward_units(name: str, values: Values) -> None:
    """Nothing undoes these, so their own precision counts."""
    if name.endswith("up_proj.weight"):
        values[CHANNELS] *= LOUD**0.5


def loud_key_channels(name: str, values: Values) -> None:
    """These end up in the cache. Both halves of a pair that turns are scaled alike."""
    if name.endswith(("k_norm.weight", "q_norm.weight")):
        pair = [len(values) // 2 - 1, len(values) - 1]
        values[pair] *= LOUD if name.endswith("k_norm.weight") else 1 / LOUD


OUTLIERS = (
    massive_first_token,
    loud_norm_channels,
    loud_feed_forward_units,
    dominant_feed_forward_units,
    loud_key_channels,
)
