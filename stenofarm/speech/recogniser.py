"""What a worker asks of a model, whatever its family and back end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from stenofarm.filters import LogitsFilter, NamedFilter
from stenofarm.options import Task
from stenofarm.speech.backend import Floats, Generation
from stenofarm.transcript.chunks import ChunkResult


@dataclass(frozen=True)
class RecognitionOptions:
    """`language` is a canonical code, or None to have it detected in each chunk."""

    language: str | None = None
    # Text that the recording may follow on from, and terms that it may hold.
    prompt: str = ""
    hotwords: tuple[str, ...] = ()
    # Without a prompt, the family may give one of its own.
    may_lead_in: bool = True
    # The only languages that may be detected, if any are given.
    languages: tuple[str, ...] = ()
    # Look for a change of language in every chunk, at several times the cost.
    may_switch: bool = False
    task: Task = "transcribe"
    # Keep fillers and false starts, which a model would otherwise tidy away.
    verbatim: bool = False
    # False also keeps words from audio in which the detector finds no speech.
    vad: bool = True
    # Only the Rust engine takes a callable.
    logits_filters: tuple[NamedFilter | LogitsFilter, ...] = ()
    # If given, each word has its tokens, each with so many alternatives.
    top_logprobs: int | None = None
    # What an earlier attempt at the start of this audio said, in `language`. It is forced.
    prefix: Generation | None = None
    # If given, no more tokens than this follow the prefix, and the words are not timed.
    draft_tokens: int | None = None
    # Lets a draft give up some accuracy for time.
    is_hurried: bool = False


class Recogniser(Protocol):
    def transcribe(
        self, chunks: Sequence[Floats], options: RecognitionOptions
    ) -> list[ChunkResult]:
        """Give a result for each chunk of 16 kHz mono audio in [-1, 1], of at most 30 s.

        May be called from several threads at once. No result depends on the other chunks. Raises
        `FarmError` (`unknown_language`) for a language that the checkpoint lacks.
        """
