"""Measures known voices on a real farm: whether the enrolled are named, and strangers are not.

Each trial enrols half of the speakers in a new tenant. Its recordings are then made of the clips
that were not enrolled, of them and of the other half.
"""

import argparse
import tempfile
import wave
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random

import av
import numpy as np

from benchmarks import conversations
from benchmarks.conversations import Said, Voices
from benchmarks.long import say
from benchmarks.speakers import fresh_farm
from stenofarm.audio.pcm import Pcm
from stenofarm.client import Client
from stenofarm.timebase import SAMPLE_RATE, to_samples
from stenofarm.transcript.types import Word

TELEPHONE_RATE = 8000
# Whether the enrolled clips, and the recordings, go through a telephone line.
CHANNELS = {"wideband": (False, False), "telephone": (True, True), "mixed": (False, True)}
CLIPS_EACH = 10


@dataclass
class Tally:
    """Counts of words, and of the speakers of each recording."""

    enrolled_words: int = 0
    named_rightly: int = 0
    named_wrongly: int = 0
    stranger_words: int = 0
    stranger_words_named: int = 0
    strangers: int = 0
    # Those most of whose words have a name. A word or two at a turn's edge is diarization's error.
    strangers_named: int = 0

    def add(self, said: list[Said], words: list[Word], enrolled: set[str]) -> None:
        labels: dict[str, list[str | None]] = {turn.speaker: [] for turn in said}
        for word in words:
            middle = (word.start + word.end) / 2
            turn = next((each for each in said if middle < each.end), said[-1])
            labels[turn.speaker].append(word.speaker)
        for speaker, given in labels.items():
            named = sum(label in enrolled for label in given)
            if speaker in enrolled:
                self.enrolled_words += len(given)
                self.named_rightly += given.count(speaker)
                self.named_wrongly += named - given.count(speaker)
            else:
                self.stranger_words += len(given)
                self.stranger_words_named += named
                self.strangers += 1
                self.strangers_named += 2 * named > len(given)

    def __str__(self) -> str:
        total = max(self.enrolled_words, 1)
        return (
            f"of the enrolled speakers' {self.enrolled_words} words, "
            f"{self.named_rightly / total:.1%} have the right name and "
            f"{self.named_wrongly / total:.1%} a wrong one; {self.strangers_named} of "
            f"{self.strangers} strangers are named ({self.stranger_words_named} of their "
            f"{self.stranger_words} words)"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifests", type=Path, nargs="+", help="of clips with a `speaker`")
    parser.add_argument("--channel", choices=CHANNELS, nargs="+", default=["wideband", "telephone"])
    parser.add_argument("--seconds", type=float, default=20, help="of each enrolled clip")
    parser.add_argument("--voices", type=int, default=4, help="the most in one recording")
    parser.add_argument("--trials", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", help="by default, the farm's")
    options = parser.parse_args()
    for path in options.manifests:
        if not path.is_file():
            parser.error(f"{path} is not a file")
    voices = conversations.read_voices(options.manifests)
    if len(voices) < 2:
        parser.error("the manifests need at least two speakers")
    with fresh_farm(options.model) as farm, tempfile.TemporaryDirectory() as scratch:
        for channel in options.channel:
            tally, chance = Tally(), Random(options.seed)
            for _ in range(options.trials):
                client = farm.tenant().client
                for scored in _trial(client, voices, channel, Path(scratch), chance, options):
                    tally.add(*scored)
            say(f"{channel}: {tally}")


def _trial(
    client: Client,
    voices: Voices,
    channel: str,
    scratch: Path,
    chance: Random,
    options: argparse.Namespace,
) -> Iterator[tuple[list[Said], list[Word], set[str]]]:
    """Yield each recording's turns and words, with the enrolled names. Everyone speaks in one."""
    is_clip_narrow, is_recording_narrow = CHANNELS[channel]
    path, speakers = scratch / "audio.wav", chance.sample(sorted(voices), len(voices))
    unused = {speaker: chance.sample(clips, len(clips)) for speaker, clips in voices.items()}
    enrolled = set(speakers[::2])
    for speaker in sorted(enrolled):
        _write(path, _take(unused[speaker], to_samples(options.seconds)))
        client.enrol_voice(speaker, _telephoned(path) if is_clip_narrow else path)
    for first in range(0, len(speakers), options.voices):
        group = {speaker: unused[speaker] for speaker in speakers[first : first + options.voices]}
        turns = conversations.taking_turns(group, len(group), CLIPS_EACH, chance)
        said = conversations.write(path, turns, chance)
        job = client.submit(_telephoned(path) if is_recording_narrow else path, diarize=True)
        transcript = client.result(job.id)
        if transcript.warnings and not any(each.speaker for each in transcript.segments):
            raise SystemExit(transcript.warnings[0].message)
        yield said, [word for segment in transcript.segments for word in segment.words], enrolled


def _take(clips: list[Path], length: int) -> Pcm:
    """Remove clips from the list until they have `length` samples, and return just so many."""
    taken = np.empty(0, np.int16)
    while len(taken) < length and clips:
        taken = np.concatenate([taken, conversations.decoded(clips.pop())])
    return taken[:length]


def _write(path: Path, samples: Pcm) -> None:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes(samples.tobytes())


def _telephoned(path: Path) -> Path:
    """Write a recording as a telephone line carries it: 300 to 3400 Hz, in G.711 at 8 kHz."""
    line = path.with_name("telephone.wav")
    with av.open(str(path)) as source, av.open(str(line), "w") as target:
        stream = target.add_stream("pcm_mulaw", rate=TELEPHONE_RATE, layout="mono")
        graph = av.filter.Graph()
        graph.link_nodes(
            graph.add_abuffer(template=source.streams.audio[0]),
            *(
                graph.add(name, f"f={hz}")
                for name, hz in 2 * [("highpass", 300), ("lowpass", 3400)]
            ),
            graph.add("abuffersink"),
        ).configure()
        for frame in source.decode(audio=0):
            graph.push(frame)
            target.mux(stream.encode(graph.pull()))
        target.mux(stream.encode(None))
    return line


if __name__ == "__main__":
    main()
