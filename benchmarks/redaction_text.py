"""Measures the name, address, birth_date and email policies on text.

    python -m benchmarks.redaction_text evi FOLDER --half scoring
    python -m benchmarks.redaction_text models FOLDER --dialogues 150
    python -m benchmarks.redaction_text false-alarms MANIFEST...
    python -m benchmarks.redaction_text calls MANIFEST --cache FOLDER

FOLDER holds evi.dialogues.en.tsv from EVI (Spithourakis et al., 2022,
https://github.com/PolyAI-LDN/evi-paper): a recogniser's text of callers who give a postcode, a name
and a birth date three times each, and spell the name the third time. Speakers are split by a hash
into a half for tuning and a half for scoring.

An answer is wholly masked if every word that the recogniser wrote for it is, however wrong, apart
from an opening such as "my name is". Answers for which it wrote nothing are left out.
"""

import argparse
import csv
import hashlib
import json
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import cycle
from pathlib import Path
from random import Random
from typing import Any

from rapidfuzz import fuzz

from benchmarks import redaction_questions as questions
from stenofarm.catalog.models import NER_MODEL
from stenofarm.redaction import personal
from stenofarm.redaction.detector import find_masks, finders_for
from stenofarm.redaction.ner import EntityScores, load_ner_model
from stenofarm.redaction.passage import Finder, Finding, Passage
from stenofarm.timebase import to_samples
from stenofarm.transcript.stitching.segments import Fields
from stenofarm.transcript.types import Entity

POLICIES = frozenset(personal.RULES)
HALVES = ("tuning", "scoring")
COLUMNS = ("name", "spelled name", "postcode", "birth date")
AGENT, CALLER = 0, 1
DELAYED_SHARE = 0.2
WORD_SECONDS, PAUSE_SECONDS = 0.4, 1.0
SENTENCE_END = re.compile(r"(?<=\w\w[.?!])(?<!Mr\.)(?<!Dr\.)(?<!Mrs\.) ")
OPENING = re.compile(r"(?:(?:my [a-z ]+? is|it's|it is|this is|the) )?", re.IGNORECASE)
# In the bank calls' lower-case references, a name lasts until the next clause. Model-labelled.
INTRODUCED_NAME = re.compile(r"my name is (.+?)(?= how | i |$)")
# Out of 100. A word this close to a name gives it away.
SIMILAR = 75


@dataclass(frozen=True)
class Turn:
    party: int
    text: str
    # Which of `COLUMNS` it answers.
    column: str | None = None


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measure", choices=("evi", "models", "false-alarms", "calls"))
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--half", choices=HALVES, default="tuning")
    parser.add_argument("--dialogues", type=int, help="a sample of this many")
    parser.add_argument("--cache", type=Path, help="where `calls` keeps its transcripts")
    parser.add_argument("--show", action="store_true", help="print each miss and false alarm")
    options = parser.parse_args()
    if options.measure == "false-alarms":
        for manifest in options.data:
            false_alarms(manifest, options.show)
    elif options.measure == "calls":
        bank_calls(options.data[0], options.cache or parser.error("calls needs --cache"))
    else:
        dialogues = read_evi(options.data[0], options.half)[: options.dialogues]
        print(f"{len(dialogues)} dialogues of the {options.half} half\n")
        print(f"| | {' | '.join(COLUMNS)} | other words |")
        if options.measure == "evi":
            evi(dialogues, options.show)
        else:
            compare_models(dialogues)


def read_evi(folder: Path, half: str) -> list[list[Turn]]:
    """Return a half's dialogues with an agent's side put in, in the order of their random ids."""
    answers: defaultdict[str, list[dict[str, str]]] = defaultdict(list)
    with (folder / "evi.dialogues.en.tsv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            if HALVES[hashlib.sha256(row["speaker_id"].encode()).digest()[0] % 2] == half:
                answers[row["dialogue_id"]].append(row)
    return [
        list(_with_agent(rows, HALVES.index(half), Random(name)))
        for name, rows in sorted(answers.items())
    ]


def _with_agent(rows: list[dict[str, str]], half: int, chance: Random) -> Iterator[Turn]:
    def talk(wordings: questions.Wordings, first: int = AGENT) -> Iterator[Turn]:
        lines = chance.choice(wordings[half]).split(" | ")
        return map(Turn, cycle((first, 1 - first)), lines)

    yield from talk(questions.OPENING)
    for row in sorted(rows, key=lambda row: int(row["turn_num"])):
        item, attempt = row["item"], int(row["attempt_num"])
        is_spelled = (item, attempt) == ("name", 2)
        again = questions.ASK_TO_SPELL if is_spelled else questions.ASK_AGAIN
        yield from talk(again if attempt else questions.ASK[item])
        if chance.random() < DELAYED_SHARE:
            yield from talk(questions.DELAY, CALLER)
        if text := row["transcription"].strip():
            column = "spelled name" if is_spelled else "birth date" if item == "dob" else item
            yield Turn(CALLER, text, column)
        if attempt == 2:
            yield from talk(questions.ACKNOWLEDGE)
    yield from talk(questions.CLOSING)


def evi(dialogues: list[list[Turn]], show: bool) -> None:
    # The same sentences come thousands of times, and the model reads each alone.
    model = load_ner_model(NER_MODEL)
    model.score = cache(model.score)

    def product() -> list[Finder]:
        return finders_for(POLICIES, NER_MODEL)

    def plain(turn: Turn) -> Turn:
        text = turn.text.lower()
        return Turn(turn.party, text if turn.column else re.sub(r"[?,.]", "", text), turn.column)

    score("Speakers unknown", dialogues, product, show=show)
    score("A channel each", dialogues, product, has_channels=True)
    score("Lower case, no punctuation", [list(map(plain, each)) for each in dialogues], product)
    score("No questions", _answers_only(dialogues), product)


def _answers_only(dialogues: list[list[Turn]]) -> list[list[Turn]]:
    return [[turn for turn in each if turn.column] for each in dialogues]


def score(
    title: str,
    dialogues: list[list[Turn]],
    finders: Callable[[], Sequence[Finder]],
    has_channels: bool = False,
    show: bool = False,
) -> None:
    total: Counter[str | None] = Counter()
    hits: Counter[str | None] = Counter()
    for turns in dialogues:
        masked = masked_words(turns, finders(), has_channels)
        for at, (turn, flags) in enumerate(zip(turns, masked, strict=True)):
            if turn.column:
                opening = OPENING.match(turn.text)
                is_right = all(flags[len(opening[0].split()) if opening else 0 :])
                total[turn.column] += 1
                hits[turn.column] += is_right
            else:
                is_right = not any(flags)
                total[None] += len(flags)
                hits[None] += sum(flags)
            if show and not is_right:
                print(f"{turn.column}: {turns[at - 1].text} > {_marked(turn, flags)}")
    shares = [f"{hits[each] / total[each]:.1%} of {total[each]}" for each in COLUMNS]
    other = f"{hits[None] / total[None]:.2%} of {total[None]}" if total[None] else "none"
    print(f"| {title} | {' | '.join(shares)} | {other} |", flush=True)


def masked_words(
    turns: Sequence[Turn], finders: Sequence[Finder], has_channels: bool = False
) -> list[list[bool]]:
    """Time the turns as a transcript, and return which of each one's words the detector masks."""
    segments: list[Fields] = []
    starts: list[list[int]] = []
    clock = 0.0
    for turn in turns:
        starts.append([])
        for sentence in SENTENCE_END.split(turn.text):
            words = []
            for word in sentence.split():
                words.append({"word": word, "start": clock, "end": clock + WORD_SECONDS})
                starts[-1].append(to_samples(clock + WORD_SECONDS / 2))
                clock += WORD_SECONDS
            channel = turn.party if has_channels else None
            segments.append({"words": words, "language": "en", "channel": channel})
            clock += PAUSE_SECONDS
    masks = find_masks(lambda: segments, finders)
    return [[any(m.start <= at < m.end for m in masks) for at in each] for each in starts]


def _marked(turn: Turn, flags: Sequence[bool]) -> str:
    pairs = zip(turn.text.split(), flags, strict=True)
    return " ".join(f"[{word}]" if is_masked else word for word, is_masked in pairs)


def compare_models(dialogues: list[list[Turn]]) -> None:
    """Score each model alone and with the rules. privacy-filter runs in transformers."""
    distilbert, privacy_filter = load_ner_model(NER_MODEL), PrivacyFilter()

    class Dictionary:
        """Leaves the rules the model's vocabulary, but none of its verdicts."""

        knows = distilbert.knows

        def score(self, words: Sequence[str]) -> list[EntityScores]:
            return [EntityScores()] * len(words)

    def rules(model: personal.EntityModel) -> Finder:
        return personal.PersonalFinder([each() for each in personal.RULES.values()], model)

    systems: dict[str, Callable[[], Sequence[Finder]]] = {
        "Rules": lambda: [rules(Dictionary())],
        "distilbert-NER": lambda: [DistilBertAlone()],
        "Rules and distilbert-NER": lambda: [rules(distilbert)],
        "privacy-filter": lambda: [privacy_filter],
        "Rules and privacy-filter": lambda: [privacy_filter, rules(privacy_filter)],
    }
    for condition, sample in (("", dialogues), (", no questions", _answers_only(dialogues))):
        for title, finders in systems.items():
            score(title + condition, sample, finders)


class DistilBertAlone:
    def find(self, passage: Passage) -> Iterator[Finding]:
        scores = load_ner_model(NER_MODEL).score([word.text for word in passage.words])
        yield Finding("name", [at for at, each in enumerate(scores) if each.person >= 0.3])
        yield Finding("address", [at for at, each in enumerate(scores) if each.place >= 0.5])

    def find_repeats(self, passage: Passage) -> Iterator[Finding]:
        return iter(())


class PrivacyFilter:
    """openai/privacy-filter as a finder, at a threshold that favours recall.

    It also stands in for the rules' model, so that they remember and extend the names it finds.
    """

    THRESHOLD = 0.05
    LABELS: tuple[tuple[Entity, str], ...] = (
        ("name", "person"),
        ("address", "address"),
        ("birth_date", "date"),
        ("email", "email"),
    )

    def __init__(self) -> None:
        import torch
        from transformers import AutoModelForTokenClassification, AutoTokenizer

        torch.set_num_threads(1)
        torch.set_grad_enabled(False)
        name = "openai/privacy-filter"
        self._tokenizer = AutoTokenizer.from_pretrained(name)
        self._model = AutoModelForTokenClassification.from_pretrained(name, dtype=torch.float32)
        self._found: dict[str, list[Finding]] = {}
        self._names: set[str] = set()
        self.knows = load_ner_model(NER_MODEL).knows

    def find(self, passage: Passage) -> list[Finding]:
        text = " ".join(word.text for word in passage.words)
        if text not in self._found:
            self._found[text] = list(self._classify(text))
        self._names = {passage.bare[at] for at in self._found[text][0].words}
        return self._found[text]

    def find_repeats(self, passage: Passage) -> Iterator[Finding]:
        return iter(())

    def score(self, words: Sequence[str]) -> list[EntityScores]:
        """Give the verdicts on the last passage, which it read with more context than this."""
        return [EntityScores(word.strip(".,?").lower() in self._names) for word in words]

    def _classify(self, text: str) -> Iterator[Finding]:
        inputs = self._tokenizer(text, return_tensors="pt", return_offsets_mapping=True)
        owners = [text.count(" ", 0, end) for _, end in inputs.pop("offset_mapping")[0].tolist()]
        probabilities = self._model(**inputs).logits[0].softmax(-1)
        for entity, kind in self.LABELS:
            columns = [at for at, label in self._model.config.id2label.items() if kind in label]
            is_marked = (probabilities[:, columns].sum(-1) >= self.THRESHOLD).tolist()
            yield Finding(entity, [at for at, flag in zip(owners, is_marked, strict=True) if flag])


def false_alarms(manifest: Path, show: bool) -> None:
    """Print the share of a manifest's reference words that each policy masks, rightly or not."""
    recordings = [_turns(entry) for entry in _read_manifest(manifest)]
    shares = []
    for policy in personal.RULES:
        masked = total = 0
        for turns in recordings:
            found = masked_words(turns, finders_for({policy}, NER_MODEL))
            for turn, flags in zip(turns, found, strict=True):
                masked, total = masked + sum(flags), total + len(flags)
                if show and any(flags):
                    print(f"{policy}: {_marked(turn, flags)}")
        shares.append(f"{policy} {masked} ({masked / total:.2%})")
    print(f"{manifest.parent.name}, {total} words: {', '.join(shares)}")
    started = time.process_time()
    for turns in recordings:
        masked_words(turns, finders_for(POLICIES, NER_MODEL))
    cost = (time.process_time() - started) / total * 10_000
    print(f"All four take {cost:.1f} CPU seconds for 10,000 words")


def _turns(entry: dict[str, Any]) -> list[Turn]:
    lines = entry.get("segments") or entry.get("turns") or [[entry["text"]]]
    return [Turn(AGENT, line[-1]) for line in lines]


def _read_manifest(manifest: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in manifest.read_text("utf-8").splitlines() if line.strip()]


def bank_calls(manifest: Path, folder: Path) -> None:
    """Print how many names in HarperValleyBank's references are gone from our transcripts."""
    entries = _read_manifest(manifest)
    for channels in ("mix", "separate"):
        paths = [folder / f"{Path(entry['audio']).stem}.{channels}.json" for entry in entries]
        if not all(path.exists() for path in paths):
            _transcribe([manifest.parent / entry["audio"] for entry in entries], paths, channels)
        said = left = masked = total = 0
        for entry, path in zip(entries, paths, strict=True):
            lines = [turn.text for turn in _turns(entry)]
            names = {w for line in lines for m in INTRODUCED_NAME.findall(line) for w in m.split()}
            said += sum(word in names for word in entry["text"].split())
            segments = json.loads(path.read_bytes())["segments"]
            masks = find_masks(segments.copy, finders_for(POLICIES, NER_MODEL))
            for segment in segments:
                for word in segment["words"]:
                    middle = to_samples((word["start"] + word["end"]) / 2)
                    own = (each for each in masks if each.channel == segment.get("channel"))
                    is_masked = any(each.start <= middle <= each.end for each in own)
                    bare = word["word"].strip(".,?!").lower()
                    is_name = any(fuzz.ratio(bare, name) >= SIMILAR for name in names)
                    left += is_name and not is_masked
                    masked += is_masked and not is_name
                    total += not is_name
                    if is_name != is_masked:
                        print(f"{'masked' if is_masked else 'left'}: {bare} in {segment['text']}")
        print(f"{channels}: {said - left} of {said} name words gone, {masked} of {total} others")


def _transcribe(recordings: Sequence[Path], paths: Sequence[Path], channels: str) -> None:
    from benchmarks.speakers import fresh_farm

    with fresh_farm(None) as farm:
        for recording, path in zip(recordings, paths, strict=True):
            job = farm.client.wait(farm.client.submit(recording, channels=channels).id)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(farm.client.transcript(job.id).model_dump_json(), "utf-8")


if __name__ == "__main__":
    main()
