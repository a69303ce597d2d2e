"""A checkpoint's tokens: which are controls, and the text that the others spell."""

import json
from collections.abc import Sequence
from pathlib import Path

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from stenofarm.errors import PermanentError
from stenofarm.speech import checkpoint
from stenofarm.speech.spelling import SpelledWord, spell_words


class Vocabulary:
    """The tokenizer is never told of the controls, so no text can be encoded as one.

    `split_pattern` is for a checkpoint without tokenizer.json that does not split as GPT-2 does.
    """

    def __init__(self, folder: Path, split_pattern: str | None = None) -> None:
        try:
            if (folder / checkpoint.TOKENIZER).is_file():
                self._tokenizer, self.controls = _read_whole(folder)
            else:
                self._tokenizer, self.controls = _read_parts(folder, split_pattern)
        except PermanentError:
            raise
        except Exception as error:  # The library raises nothing narrower.
            raise checkpoint.bad_checkpoint(folder, f"its tokenizer is broken ({error})") from error
        self._tokenizer.decoder = decoders.ByteLevel()

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer.encode(text, add_special_tokens=False).ids
        return ids

    def words(self, tokens: Sequence[int]) -> list[SpelledWord]:
        return spell_words(tokens, self._tokenizer.decode)


def _read_whole(folder: Path) -> tuple[Tokenizer, dict[str, int]]:
    description = checkpoint.read_settings(folder / checkpoint.TOKENIZER)
    controls = {token["content"]: token["id"] for token in description["added_tokens"]}
    description.update(added_tokens=[], post_processor=None, truncation=None, padding=None)
    return Tokenizer.from_str(json.dumps(description)), controls


def _read_parts(folder: Path, split_pattern: str | None) -> tuple[Tokenizer, dict[str, int]]:
    files = (str(folder / name) for name in (checkpoint.VOCAB, checkpoint.MERGES))
    tokenizer = Tokenizer(models.BPE.from_file(*files))
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=split_pattern is None)
    tokenizer.pre_tokenizer = to_bytes
    if split_pattern:
        split = pre_tokenizers.Split(Regex(split_pattern), "isolated")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, to_bytes])
        tokenizer.normalizer = normalizers.NFC()
    controls = {token: id for token, id in tokenizer.get_vocab().items() if token.endswith("|>")}
    controls = {token: id for token, id in controls.items() if token.startswith("<|")}
    if (folder / checkpoint.TOKENIZER_CONFIG).is_file():
        config = checkpoint.read_settings(folder / checkpoint.TOKENIZER_CONFIG)
        listed = config.get("added_tokens_decoder", {})
        controls |= {token["content"]: int(id) for id, token in listed.items()}
    if (folder / checkpoint.ADDED_TOKENS).is_file():
        controls |= checkpoint.read_settings(folder / checkpoint.ADDED_TOKENS)
    return tokenizer, controls
