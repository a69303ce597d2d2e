"""Named-entity recognition (NER): a DistilBERT token classifier marks persons and places."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from stenofarm import _engine
from stenofarm.errors import FarmError
from stenofarm.speech import checkpoints
from stenofarm.speech.download import fetch_checkpoint
from stenofarm.speech.registry import Checkpoint
from stenofarm.speech.runtimes.rust import load_network

# The model was trained on sentences, so a longer text is read in overlapping windows.
_WINDOW_TOKENS, _OVERLAP_TOKENS = 128, 16
_LOADING = threading.Lock()
_MODELS: dict[str, "NerModel"] = {}

# It gets the bytes done and in all.
OnDownload = Callable[[int, int], None]


class EntityScores(NamedTuple):
    """The probabilities that a word is part of a person's name, and of a place's."""

    person: float = 0
    place: float = 0


def load_ner_model(name: str, on_download: OnDownload | None = None) -> "NerModel":
    """Return the process's one copy of a model, given its hub name or folder.

    It is downloaded if need be. Raises `FarmError`: `model_unavailable`, `bad_checkpoint`.
    """
    with _LOADING:
        try:
            if name not in _MODELS:
                _MODELS[name] = NerModel(locate_ner_model(name, on_download))
            return _MODELS[name]
        except FarmError as error:
            message = (
                f"The name and address policies need the NER model {name}. {error.message} On the "
                "prepare workers, STENOFARM_NER_MODEL may be a hub name or a folder."
            )
            raise FarmError(error.code, message) from error


def locate_ner_model(name: str, on_download: OnDownload | None = None) -> Path:
    folder = Path(name)
    if not (folder.is_absolute() or folder.is_dir()):
        return fetch_checkpoint(name, on_download, _identify)
    if not os.access(folder / checkpoints.CONFIG, os.R_OK):
        message = f"This worker cannot read {folder / checkpoints.CONFIG}."
        raise FarmError("model_unavailable", message)
    return folder


class NerModel:
    """A checkpoint with CoNLL's labels `PER` and `LOC`. Threads may share it."""

    def __init__(self, folder: Path) -> None:
        config = _read_config(folder / checkpoints.CONFIG, folder)
        self._network = load_network(
            lambda folder, kernels, _: _engine.DistilBert(folder, kernels), folder, threads=None
        )
        self._columns = [_label_columns(config, kind) for kind in ("PER", "LOC")]
        try:
            self._tokenizer = Tokenizer.from_file(str(folder / checkpoints.TOKENIZER))
        except Exception as error:  # The library raises nothing narrower.
            problem = f"its {checkpoints.TOKENIZER} cannot be read ({error})"
            raise checkpoints.bad_checkpoint(folder, problem) from error
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._start, self._end = self._tokenizer.encode("").ids

    def score(self, words: Sequence[str]) -> list[EntityScores]:
        """Score the words of a sentence, which may have punctuation attached."""
        encoding = self._tokenizer.encode(
            list(words), is_pretokenized=True, add_special_tokens=False
        )
        best = np.zeros((len(words), 2), np.float32)
        # Only the first piece of a word is labelled in training.
        is_first = np.array([piece[0].isalpha() for piece in encoding.tokens], bool)
        owners = np.array(encoding.word_ids, np.intp)
        for window in _windows(len(encoding.ids)):
            probabilities = self.probabilities(encoding.ids[window])
            scores = np.stack(
                [probabilities[:, each].sum(axis=1) for each in self._columns], axis=1
            )
            np.maximum.at(best, owners[window][is_first[window]], scores[is_first[window]])
        return [EntityScores(*row) for row in best.tolist()]

    def probabilities(self, tokens: Sequence[int]) -> NDArray[np.float32]:
        """Return a row for each token, with a column for each label."""
        logits = self._network.logits([self._start, *tokens, self._end])[1:-1]
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)

    def knows(self, word: str) -> bool:
        """Return whether the vocabulary has the whole word, in this case.

        Its 29,000 entries serve as a dictionary: "brown" is there, but "patricia" is not.
        """
        return self._tokenizer.token_to_id(word) is not None


class _NerCheckpoint(Checkpoint):
    usual_files = ()


def _identify(config_file: Path, where: object) -> type[Checkpoint]:
    _read_config(config_file, where)
    return _NerCheckpoint


def _read_config(config_file: Path, where: object) -> dict[str, object]:
    config = checkpoints.read_settings(config_file)
    has_labels = _label_columns(config, "PER") and _label_columns(config, "LOC")
    if config.get("model_type") != "distilbert" or not has_labels:
        raise FarmError(
            "bad_checkpoint", f"{where} is not a DistilBERT with the labels PER and LOC."
        )
    return config


def _label_columns(config: dict[str, object], kind: str) -> list[int]:
    labels = config.get("id2label")
    if not isinstance(labels, dict):
        return []
    named = ((column, labels.get(str(column))) for column in range(len(labels)))
    return [column for column, label in named if str(label).split("-")[-1] == kind]


def _windows(count: int) -> Iterator[slice]:
    for start in range(0, count, _WINDOW_TOKENS - _OVERLAP_TOKENS):
        yield slice(start, start + _WINDOW_TOKENS)
        if start + _WINDOW_TOKENS >= count:
            return
