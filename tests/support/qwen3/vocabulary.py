"""A small byte-level BPE that splits the prompt and the header as Qwen's does."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

# The aligner's languages come first.
LANGUAGES = (
    *("Chinese", "Cantonese", "English", "German", "Spanish", "French", "Italian", "Portuguese"),
    *("Russian", "Korean", "Japanese", "Arabic", "Indonesian", "Thai", "Vietnamese", "Turkish"),
    *("Hindi", "Malay", "Dutch", "Swedish", "Danish", "Finnish", "Polish", "Czech", "Filipino"),
    *("Persian", "Greek", "Romanian", "Hungarian", "Macedonian"),
)
ALIGNER_LANGUAGES = LANGUAGES[:11]
# The published vocabulary too spends two tokens on these.
TWO_TOKEN_NAMES = {"Cantonese": ("Cant", "onese"), "Macedonian": ("Maced", "onian")}

END_OF_TEXT, TURN_START, TURN_END = "<|endoftext|>", "<|im_start|>", "<|im_end|>"
AUDIO_START, AUDIO_END, AUDIO = "<|audio_start|>", "<|audio_end|>", "<|audio_pad|>"
TRANSCRIPT, TIMESTAMP = "<asr_text>", "<timestamp>"
SPECIAL = (END_OF_TEXT, TURN_START, TURN_END, AUDIO_START, AUDIO_END, AUDIO)

WORD_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)

_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_HIDDEN = [byte for byte in range(0x100) if byte not in _VISIBLE]
_LETTERS = {byte: chr(byte) for byte in _VISIBLE} | {
    byte: chr(0x100 + rank) for rank, byte in enumerate(_HIDDEN)
}


def spell(text: str) -> str:
    """Return `text` as a byte-level vocabulary writes it."""
    return "".join(_LETTERS[byte] for byte in text.encode())


def name_tokens(language: str) -> list[str]:
    first, *rest = TWO_TOKEN_NAMES.get(language, (language,))
    return [spell(f" {first}"), *rest]


@dataclass(frozen=True)
class SyntheticVocabulary:
    text: dict[str, int]
    merges: list[tuple[str, str]]
    added: dict[str, int]

    def __getitem__(self, spelling: str) -> int:
        return self.added[spelling] if spelling in self.added else self.text[spelling]

    def __len__(self) -> int:
        return len(self.text) + len(self.added)

    def tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer(models.BPE(self.text, self.merges))
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [
                pre_tokenizers.Split(Regex(WORD_PATTERN), "isolated"),
                pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
            ]
        )
        tokenizer.decoder = decoders.ByteLevel()
        tokenizer.add_tokens(
            [AddedToken(token, special=token in SPECIAL, normalized=False) for token in self.added]
        )
        return tokenizer


def build_vocabulary(*, aligner: bool, pieces: Sequence[str] = ()) -> SyntheticVocabulary:
    """No merge leads to `pieces`: a model can say them, and encoding never yields them."""
    names = [token for language in (*LANGUAGES, "None") for token in name_tokens(language)]
    # Words that open with a space rank first, or the "us" of "user" would break " Russian".
    words = sorted([*names, "system", "user", "assistant", "language"], reverse=True)
    merges = list(dict.fromkeys((w[:end], w[end]) for w in words for end in range(1, len(w))))
    tokens = dict.fromkeys([*_LETTERS.values(), *map("".join, merges), *pieces])
    added = [*SPECIAL, TRANSCRIPT, *([TIMESTAMP] if aligner else [])]
    return SyntheticVocabulary(
        text={token: n for n, token in enumerate(tokens)},
        merges=merges,
        added={token: n for n, token in enumerate(added, len(tokens))},
    )
