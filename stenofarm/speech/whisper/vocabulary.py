"""A checkpoint's tokens: which are controls, and how the others make words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer, decoders, models

from stenofarm.speech import checkpoint
from stenofarm.transcript.writing import bare, starts_word

_UNFINISHED = "\ufffd"
_MAX_CHARACTER_BYTES = 4


@dataclass(frozen=True)
class SpelledWord:
    """`tokens` are the word's places in the sequence, and `spoken` those less its punctuation."""

    text: str
    tokens: range
    spoken: range


class Vocabulary:
    def __init__(self, folder: Path) -> None:
        is_whole = (folder / checkpoint.TOKENIZER).is_file()
        vocab, merges, added = (folder / name for name in checkpoint.TOKENIZER_PARTS)
        try:
            if is_whole:
                self._tokenizer = Tokenizer.from_file(str(folder / checkpoint.TOKENIZER))
            else:
                self._tokenizer = Tokenizer(models.BPE.from_file(str(vocab), str(merges)))
        except Exception as error:  # The library raises nothing narrower.
            raise checkpoint.bad_checkpoint(folder, f"its tokenizer is broken ({error})") from error
        self._tokenizer.decoder = decoders.ByteLevel()
        ids = self._tokenizer.get_vocab() | ({} if is_whole else checkpoint.read_settings(added))
        self.controls: dict[str, int] = {
            token[2:-2]: id for token, id in ids.items() if token[:2] + token[-2:] == "<||>"
        }

    def words(self, tokens: Sequence[int]) -> list[SpelledWord]:
        """Split at spaces, and in unspaced scripts between tokens. Punctuation joins a word."""
        groups: list[list[tuple[str, range]]] = []
        has_letters = False
        for piece, places in self._pieces(tokens):
            if not groups or (has_letters and starts_word(groups[-1][-1][0], piece)):
                groups.append([])
                has_letters = False
            groups[-1].append((piece, places))
            has_letters = has_letters or bool(bare(piece))
            # A mark that stands alone closes the word before, as in French: "Quoi ?"
            if not has_letters and len(groups) > 1 and _closes(groups[-1]):
                groups[-2:] = [groups[-2] + groups[-1]]
                has_letters = True
        if not has_letters and groups:
            trailing = groups.pop()
            if groups:
                groups[-1] += trailing
        return [_spelled(group) for group in groups]

    def _pieces(self, tokens: Sequence[int]) -> Iterator[tuple[str, range]]:
        """Give the shortest runs of tokens that spell whole characters."""
        first = 0
        for last in range(1, len(tokens) + 1):
            piece = self._tokenizer.decode(list(tokens[first:last]))
            may_finish = last < len(tokens) and last - first < 2 * _MAX_CHARACTER_BYTES
            if piece.endswith(_UNFINISHED) and may_finish:
                continue
            if piece := piece.replace(_UNFINISHED, ""):
                yield piece, range(first, last)
            first = last


def _closes(group: list[tuple[str, range]]) -> bool:
    return group[-1][0].strip()[:1] in tuple("?!:;,»%")


def _spelled(group: list[tuple[str, range]]) -> SpelledWord:
    spoken = [places for piece, places in group if bare(piece)]
    return SpelledWord(
        text="".join(piece for piece, _ in group).rstrip(),
        tokens=range(group[0][1].start, group[-1][1].stop),
        spoken=range(spoken[0].start, spoken[-1].stop),
    )
