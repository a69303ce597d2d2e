"""Prompts for the made-up checkpoints, built without the family so that back ends stand alone."""

from collections.abc import Sequence

from tests.support.qwen3.vocabulary import build_vocabulary

AUDIO = "<|audio_start|><|audio_pad|><|audio_end|>"


def recognition_prompt(context: str = "") -> list[int]:
    """For a checkpoint of random weights: one that says a sentence has other ids."""
    return build_vocabulary(aligner=False).tokenizer().encode(recognition_text(context)).ids


def recognition_text(context: str = "") -> str:
    turns = f"<|im_start|>system\n{context}<|im_end|>\n<|im_start|>user\n{AUDIO}<|im_end|>\n"
    return f"{turns}<|im_start|>assistant\n"


def alignment_prompt(words: Sequence[str]) -> list[int]:
    text = AUDIO + "".join(f"{word}<timestamp><timestamp>" for word in words)
    return build_vocabulary(aligner=True).tokenizer().encode(text).ids


def audio_tokens(samples: int) -> int:
    """Return how many positions a clip takes up: 13 a second, and at least half a second's."""
    seconds, frames = divmod(max(samples, 8000) // 160, 100)
    return 13 * seconds + -(-frames // 8)
