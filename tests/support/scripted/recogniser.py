"""A real worker whose model follows a script, for tests of faults and routing.

Each call makes a file `started-*` in the given folder and waits for the file `go`. If the file
`crash` exists it then raises. Otherwise each chunk says the worker's name, in the language in the
file `language`. The file `die` kills its engine, and a call that is cancelled makes `aborted`.
With the file `lines`, the chunks say its lines in turn instead: a language's code, and then words.
With the prompt "outlier", a call's first chunk is doubtfully Welsh, and a call that is told its
language waits for the file `review` as well.
A call with the prompt "poison" kills the engine at `go`, and no call beside it returns.

The family "parakeet" has a fallback model, whose chunks say "fallback". That reports a download for
as long as the file `download` exists. The file `language` may then list one for each chunk in turn.
"""

import multiprocessing
import os
import sys
import threading
import time
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from uuid import uuid4

from stenofarm import logs
from stenofarm.catalog.capabilities import Capabilities
from stenofarm.catalog.languages import LANGUAGES
from stenofarm.catalog.models import (
    FALLBACK_MODEL,
    MODELS,
    PARAKEET,
    QWEN3_LANGUAGES,
    verbatim_languages,
)
from stenofarm.errors import EngineLostError
from stenofarm.farm import join_farm
from stenofarm.hardware.devices import Hardware
from stenofarm.models.tasks import LeaseLostError
from stenofarm.settings import load_settings
from stenofarm.speech.scheduling import raise_if_cancelled
from stenofarm.timebase import Span
from stenofarm.transcript.chunks import ChunkResult, ChunkWord
from stenofarm.workers.process.model_worker import run_model_worker

KNOWN = {"whisper": LANGUAGES, "qwen3": QWEN3_LANGUAGES}
# In samples.
WORD = 4800


class ScriptedModel:
    def __init__(self, folder, model, accelerator, family):
        self.folder, self.name, self.hardware = folder, model, Hardware(accelerator)
        # A folder stands for the published checkpoint that its last part names.
        content = model.rpartition("/")[2]
        published_as = content if content in MODELS else None
        translates = family == "whisper" and content != "whisper-large-v3-turbo"
        verbatim = verbatim_languages(model) if family == "whisper" else frozenset()
        languages = frozenset(KNOWN.get(family, LANGUAGES))
        self.capabilities = Capabilities(family, languages, published_as, translates, verbatim)
        self.healthy = threading.Event()
        self.healthy.set()

    family = None

    def load(self, on_download):
        return self, self.capabilities

    def check_health(self):
        if (self.folder / "die").exists():
            raise EngineLostError("The engine has died, as the script says.")

    def close(self):
        (self.folder / "closed").touch()

    def transcribe(self, chunks, options, code_switched=False):
        (self.folder / f"started-{uuid4().hex}").touch()
        if options.prompt == "poison":
            self.healthy.clear()
            self.wait_for_go()
            raise EngineLostError("The engine has died of poison.")
        self.wait_for_go()
        if options.prompt == "outlier" and options.language:
            (self.folder / "reviewing").touch()
            self.wait_for_go("review")
        self.healthy.wait()
        if (self.folder / "crash").exists():
            raise RuntimeError("as the script says")
        language_file = self.folder / "language"
        language = options.language or (
            language_file.read_text() if language_file.exists() else "en"
        )
        word = ChunkWord(text=f" {self.folder.name}.", start=1600, end=8000, logprob=-0.1)
        result = ChunkResult(
            words=[word], language=language, language_probabilities={language: 1}, no_speech_prob=0
        )
        results = [result] * len(chunks)
        if (self.folder / "lines").exists():
            lines = cycle((self.folder / "lines").read_text().splitlines())
            results = [_saying(next(lines)) for _ in chunks]
        if options.prompt == "outlier" and not options.language:
            doubt = {"language": "cy", "language_probabilities": {"cy": 0.6, "en": 0.4}}
            results[0] = result.model_copy(update=doubt)
        return results

    def wait_for_go(self, cue="go"):
        try:
            while not (self.folder / cue).exists():
                # As on the real engines, only a call to a GPU can be aborted.
                if self.hardware.accelerator != "cpu":
                    raise_if_cancelled()
                time.sleep(0.02)
        except LeaseLostError:
            (self.folder / "aborted").touch()
            raise


class ScriptedParakeet(ScriptedModel):
    def load(self, on_download):
        self.on_download = on_download
        return self, replace(PARAKEET.capabilities, fallback_model=FALLBACK_MODEL)

    def open_fallback(self):
        while (self.folder / "download").exists():
            self.on_download(10**6, 1600 * 10**6)
            time.sleep(0.02)
        (folder := self.folder / "fallback").mkdir(exist_ok=True)
        (folder / "go").touch()
        return ScriptedModel(folder, FALLBACK_MODEL, "cpu", "whisper").load(None)

    def transcribe(self, chunks, options, code_switched=False):
        results = super().transcribe(chunks, options)
        languages = cycle(results[0].language.split())
        return [self.in_language(each, next(languages), options) for each in results]

    def in_language(self, result, language, options):
        changes = {"language": language, "language_probabilities": {language: 1}}
        if options.allow_fallback and not PARAKEET.capabilities.suits(language):
            word = ChunkWord(text=" fallback.", start=1600, end=20000, logprob=-0.1)
            changes |= {"words": [word], "fallback_models": {language: FALLBACK_MODEL}}
        elif language not in PARAKEET.capabilities.languages:
            changes |= {"words": [], "unreliable": [Span(1600, 20000)]}
        else:
            changes |= {"words": [result.words[0].at(1600, 20000)]}
        return result.model_copy(update=changes)


def _saying(line):
    language, *texts = line.split()
    words = [
        ChunkWord(text=f" {text}", start=n * WORD, end=(n + 1) * WORD, logprob=-0.1)
        for n, text in enumerate(texts, 1)
    ]
    return ChunkResult(
        words=words, language=language, language_probabilities={language: 1}, no_speech_prob=0
    )


def serve(farm, slots, *script):
    scripted = ScriptedParakeet if script[-1] == "parakeet" else ScriptedModel
    run_model_worker(farm, scripted(*script), slots)


def join(env, serve, *arguments):
    os.environ.update(env)
    threading.Thread(target=_end_with_the_tests, daemon=True).start()
    logs.configure()
    serve(join_farm(load_settings()), *arguments)


def _end_with_the_tests():
    multiprocessing.parent_process().join()
    os._exit(1)


if __name__ == "__main__":
    serve(join_farm(load_settings()), 1, Path(sys.argv[1]), sys.argv[2], "cpu", "whisper")
