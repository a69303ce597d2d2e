"""Puts a vocabulary, side files and weights together in a folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from tests.support.qwen3.bigram import distinct_pieces, header_tokens, saying
from tests.support.qwen3.side_files import hf_files, original_files
from tests.support.qwen3.sizes import DECODER, EMBEDDING, ENCODER, HEAD, TINY, Size, tensor_shapes
from tests.support.qwen3.vocabulary import TURN_END, SyntheticVocabulary, build_vocabulary
from tests.support.qwen3.weights import Edit, Values, random_tensor, write_weights

Layout = Literal["original", "hf"]

SIDE_FILES = {"original": original_files, "hf": hf_files}
# The first prefix that fits is the one that counts.
HF_PREFIXES = {
    f"{ENCODER}proj1.": "model.multi_modal_projector.linear_1.",
    f"{ENCODER}proj2.": "model.multi_modal_projector.linear_2.",
    ENCODER: "model.audio_tower.",
    DECODER: "model.language_model.",
    HEAD: "score.weight",
}


def write_recogniser(
    folder: Path,
    *,
    says: str | None = None,
    language: str = "English",
    layout: Layout = "original",
    shards: int = 1,
    size: Size = TINY,
    seed: int = 0,
    edits: Sequence[Edit] = (),
) -> Path:
    """Write random weights or, with `says`, a model that writes that sentence for any audio.

    The weights are the same in either layout and in any number of shards.
    """
    header = header_tokens(language)
    pieces = distinct_pieces(says or "", [*header, TURN_END])
    vocabulary = build_vocabulary(aligner=False, pieces=pieces)
    size = replace(size, vocabulary=max(size.vocabulary, len(vocabulary)))
    if says is not None:
        edits = [saying([*header, *pieces], vocabulary, size, seed), *edits]
    return _write(Path(folder), vocabulary, layout, shards, size, seed, edits, aligner=False)


def write_aligner(
    folder: Path,
    *,
    layout: Layout = "original",
    shards: int = 1,
    size: Size = TINY,
    seed: int = 0,
    edits: Sequence[Edit] = (),
) -> Path:
    """Write random weights, whose times mean nothing."""
    vocabulary = build_vocabulary(aligner=True)
    return _write(Path(folder), vocabulary, layout, shards, size, seed, edits, aligner=True)


def _write(
    folder: Path,
    vocabulary: SyntheticVocabulary,
    layout: Layout,
    shards: int,
    size: Size,
    seed: int,
    edits: Sequence[Edit],
    *,
    aligner: bool,
) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in SIDE_FILES[layout](size, vocabulary, aligner=aligner).items():
        (folder / file).write_text(text, encoding="utf-8")

    shapes = tensor_shapes(size, aligner=aligner)
    if layout == "hf" and not aligner:
        del shapes[HEAD]
    originals = {_hf_name(name) if layout == "hf" else name: name for name in shapes}

    def make(stored: str) -> Values:
        name = EMBEDDING if stored == HEAD and not aligner else originals[stored]
        values = random_tensor(name, shapes[name], seed)
        for edit in edits:
            edit(name, values)
        return values

    write_weights(folder, {new: shapes[old] for new, old in originals.items()}, make, shards)
    return folder


def _hf_name(name: str) -> str:
    prefix = next(prefix for prefix in HF_PREFIXES if name.startswith(prefix))
    return HF_PREFIXES[prefix] + name.removeprefix(prefix)
