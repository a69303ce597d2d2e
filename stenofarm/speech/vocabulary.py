"""A checkpoint's tokens: which are controls, and the text that the others spell."""

import json
from collections.abc import Sequence
from pathlib import Path

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from stenofarm.errors import PermanentError
from stenofarm.speech import checkpoint
from stenofarm.speech.spelling import SpelledWord, spell_words

# In a byte-level vocabulary a printable byte stands for itself, and the rest follow Latin-1.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTES = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + place): byte for place, byte in enumerate(sorted({*range(0x100)} - {*_PRINTABLE}))
}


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
        self.folder, self.split_pattern = folder, split_pattern
        # Every text token is below this.
        self.size: int = self._tokenizer.get_vocab_size()
        self._control_names = {id: name for name, id in self.controls.items()}

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer.encode(text, add_special_tokens=False).ids
        return ids

    def decode(self, tokens: Sequence[int]) -> str:
        return b"".join(map(self.spelling, tokens)).decode(errors="replace")

    def spelling(self, token: int) -> bytes:
        """Give a token's UTF-8, which may be part of a character. A control has none."""
        written = None if token in self._control_names else self._tokenizer.id_to_token(token)
        try:
            return bytes(_BYTES[character] for character in written or "")
        except KeyError:
            # A fine-tune's own token may be plain text.
            return str(written).encode()

    def label(self, token: int) -> str:
        """Give a token as a report shows it, with the bytes of a split character escaped."""
        text = self.spelling(token).decode(errors="backslashreplace")
        return text or self._control_names.get(token, f"<|{token}|>")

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
