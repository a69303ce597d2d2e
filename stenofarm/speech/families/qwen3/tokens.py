"""The config and tokens of a Qwen3 checkpoint, and the prompts that are built from them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stenofarm.speech import checkpoints
from stenofarm.speech.tokenizer import Vocabulary

# What takes the audio token's place, for the longest chunk.
MAX_AUDIO_TOKENS = 390
# Qwen2's, which the original layout names only by its tokenizer's class.
_SPLIT_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def read_config(folder: Path) -> dict[str, Any]:
    """Read config.json. The original layout nests most of what the native one keeps at the top."""
    config = checkpoints.read_settings(folder / checkpoints.CONFIG)
    return config | {key: value for key, value in config.get("thinker_config", {}).items() if value}


class Qwen3Tokens:
    def __init__(self, folder: Path, name: str) -> None:
        self.name = name
        self.vocabulary = Vocabulary(folder, _SPLIT_PATTERN)
        self.config = read_config(folder)
        try:
            self.size = int(self.config["text_config"]["vocab_size"])
        except (KeyError, TypeError, ValueError):
            raise checkpoints.bad_checkpoint(name, "its config has no valid vocab_size") from None
        self.audio = self.controls("<|audio_start|>", "<|audio_pad|>", "<|audio_end|>")
        if self.config.get("audio_token_id", self.audio[1]) != self.audio[1]:
            raise checkpoints.bad_checkpoint(name, "its tokenizer and config.json do not match")

    def controls(self, *spellings: str) -> list[int]:
        ids = [self.vocabulary.controls.get(spelling, self.size) for spelling in spellings]
        for spelling, id in zip(spellings, ids, strict=True):
            if id >= self.size:
                raise checkpoints.bad_checkpoint(self.name, f"its vocabulary lacks {spelling}")
        return ids

    def recognition_prompt(self, context: str) -> list[int]:
        """Up to the start of the answer. The system turn is there even when it is empty."""
        text = self.vocabulary.encode
        start, end = self.controls("<|im_start|>", "<|im_end|>")
        return [
            *(start, *text(f"system\n{context}"), end, *text("\n")),
            *(start, *text("user\n"), *self.audio, end, *text("\n")),
            *(start, *text("assistant\n")),
        ]

    def header(self, language_name: str) -> list[int]:
        """What the answer begins with. The transcript follows it."""
        return [*self.vocabulary.encode(f"language {language_name}"), *self.controls("<asr_text>")]

    def alignment_prompt(self, units: Sequence[str], timestamp: int) -> list[int]:
        encode = self.vocabulary.encode
        return [
            *self.audio,
            *(id for unit in units for id in (*encode(unit), timestamp, timestamp)),
        ]
