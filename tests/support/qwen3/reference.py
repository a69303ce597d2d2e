"""transformers' Qwen3 networks, one clip at a time. Only this module of the package needs torch."""

from collections.abc import Sequence
from pathlib import Path

import torch
from transformers import (
    Qwen3ASRFeatureExtractor,
    Qwen3ASRForConditionalGeneration,
    Qwen3ASRForTokenClassification,
)

from stenofarm.speech.backend import Floats
from stenofarm.timebase import SAMPLE_RATE


def features(chunks: Sequence[Floats]) -> dict[str, torch.Tensor]:
    """Return the model's audio inputs. Chunks of different lengths would alter each other's mel."""
    found = Qwen3ASRFeatureExtractor()(
        list(chunks), sampling_rate=SAMPLE_RATE, padding="longest", return_attention_mask=True
    )
    return {"input_features": found.input_features, "input_features_mask": found.attention_mask}


def log_mel(audio: Floats) -> Floats:
    """Return [frame, band]."""
    mel, mask = features([audio]).values()
    return mel[0].T[mask[0].bool()].numpy()


def expand(tokens: Sequence[int], audio_token: int, rows: int) -> list[int]:
    at = list(tokens).index(audio_token)
    return [*tokens[:at], *[audio_token] * rows, *tokens[at + 1 :]]


class Reference:
    """The checkpoint in `folder`, which must have the `-hf` layout."""

    def __init__(self, folder: Path, *, aligner: bool = False, dtype: str = "float32") -> None:
        kind = Qwen3ASRForTokenClassification if aligner else Qwen3ASRForConditionalGeneration
        self.model, problems = kind.from_pretrained(folder, dtype=dtype, output_loading_info=True)
        assert not any(problems.values()), problems
        self.model.requires_grad_(False)

    def audio_rows(self, audio: Floats) -> Floats:
        return self.model.model.get_audio_features(**features([audio])).pooler_output.numpy()

    def logprobs(
        self, audio: Floats, prompt: Sequence[int], generated: Sequence[int] = ()
    ) -> Floats:
        """Return [step, token]: what follows `prompt`, and what follows each of `generated`."""
        _, logits = self._run(audio, [*prompt, *generated])
        return logits[-len(generated) - 1 :].log_softmax(dim=-1).numpy()

    def classify(self, audio: Floats, tokens: Sequence[int]) -> Floats:
        ids, logits = self._run(audio, tokens)
        return logits[ids == self.model.config.timestamp_token_id].numpy()

    def _run(self, audio: Floats, tokens: Sequence[int]) -> tuple[torch.Tensor, torch.Tensor]:
        rows = len(self.audio_rows(audio))
        ids = torch.tensor(expand(tokens, self.model.config.audio_token_id, rows))
        return ids, self.model(input_ids=ids[None], **features([audio])).logits[0]
