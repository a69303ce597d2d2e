"""Loads a `tones_ctc` checkpoint: in NumPy on a CPU, and in plain torch on an accelerator."""

from itertools import groupby

import numpy as np
from tokenizers import Tokenizer

from stenofarm.catalog.capabilities import Capabilities
from stenofarm.speech import checkpoints
from stenofarm.speech.family import Hypothesis, Thresholds
from stenofarm.speech.registry import RecogniserCheckpoint
from stenofarm.speech.runtimes.gpu.memory import GpuNeeds, weight_bytes
from stenofarm.speech.runtimes.rust import RustRuntime
from stenofarm.transcript.chunks import ChunkWord

BLANK_LOGIT = 20
UNSUPPORTED = frozenset(
    {"task", "verbatim", "prompt", "hotwords", "logits_filters", "top_logprobs"}
)


class TonesCheckpoint(RecogniserCheckpoint):
    model_type = "tones_ctc"
    description = "a model of tones"
    gpu_library = "torch"

    def __init__(self, folder, name):
        super().__init__(folder, name)
        self.config = checkpoints.read_settings(folder / checkpoints.CONFIG)

    @property
    def capabilities(self):
        languages = frozenset(self.config["languages"])
        return Capabilities(
            "tones",
            languages,
            detects_language=False,
            forces_language=False,
            forces_prefix=False,
            unsupported_options=UNSUPPORTED,
        )

    def gpu_needs(self, options):
        return GpuNeeds(torch_weight_bytes=weight_bytes(self.folder))

    def load(self, runtime):
        stored = checkpoints.read_tensors(self.folder)["filters"]
        filters = stored.first(stored.size).reshape(-1, self.config["frame"]).T
        if isinstance(runtime, RustRuntime):
            return Tones(self, lambda batch: [frames @ filters for frames in batch])
        import torch

        runner = runtime.start_torch(self.folder, torch.from_numpy(filters).to, batch_size=2)

        def step(batch):
            weights = runner.network
            return [(torch.from_numpy(each).to(weights) @ weights).cpu().numpy() for each in batch]

        return Tones(self, lambda batch: runner.run(step, batch))


class Tones:
    thresholds = Thresholds(
        no_speech_prob=1,
        failed_logprob=-0.5,
        non_speech_logprob=-1,
        code_switch_logprob=-0.3,
        unstable_word_logprob=-0.3,
        unstable_utterance_logprob=-0.4,
    )

    def __init__(self, checkpoint, score):
        self.capabilities, self._score = checkpoint.capabilities, score
        self._frame = checkpoint.config["frame"]
        self._tokenizer = Tokenizer.from_file(str(checkpoint.folder / checkpoints.TOKENIZER))

    def decode(self, requests):
        size = self._frame
        chunks = [request.samples for request in requests]
        batch = [each[: len(each) // size * size].reshape(-1, size) for each in chunks]
        return list(map(self._collapse, self._score(batch)))

    def _collapse(self, logits):
        blank = logits.shape[1]
        logits = np.pad(logits, ((0, 0), (0, 1)), constant_values=BLANK_LOGIT)
        logprobs = logits.max(axis=1) - np.logaddexp.reduce(logits, axis=1)
        words, first = [], 0
        for token, run in groupby(logits.argmax(axis=1).tolist()):
            after = first + len(list(run))
            if token != blank:
                text = f" {self._tokenizer.id_to_token(token)}"
                times = {"start": first * self._frame, "end": after * self._frame}
                words.append(ChunkWord(text=text, logprob=float(logprobs[first]), **times))
            first = after
        return Hypothesis(words)


CHECKPOINT_TYPES = (TonesCheckpoint,)
