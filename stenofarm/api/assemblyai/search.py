"""Finds words and phrases in a transcript, whatever their case and punctuation."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence

from stenofarm.text.unicode import is_unspaced, normalise_word
from stenofarm.transcript.stitching.segments import Fields


def search(words: Iterable[Fields], phrases: Sequence[str]) -> list[Fields]:
    """Give a match for each phrase that is said. An index is that of the phrase's first word."""
    wanted = {_run(*map(normalise_word, phrase.split())): phrase for phrase in phrases}
    ordered = sorted(wanted)

    def may_go_on(text: str) -> bool:
        place = bisect_left(ordered, text)
        return place < len(ordered) and ordered[place].startswith(text)

    found: dict[str, list[tuple[int, int, int]]] = {spelling: [] for spelling in wanted}
    # Of each recent word: the text from it on, its index and its start.
    runs: list[tuple[str, int, int]] = []
    for index, word in enumerate(words):
        if not (spelling := normalise_word(word["text"])):
            continue
        runs = [(_run(t, spelling), i, at) for t, i, at in runs if may_go_on(t)]
        runs.append((spelling, index, word["start"]))
        for text, first, start in runs:
            if text in found:
                found[text].append((first, start, word["end"]))
    return [
        {
            "text": wanted[spelling],
            "count": len(places),
            "timestamps": [(start, end) for _, start, end in places],
            "indexes": [first for first, _, _ in places],
        }
        for spelling, places in found.items()
        if places
    ]


def _run(*spellings: str) -> str:
    """Beside a script without spaces, a space is a matter of taste: "AI模型" is "AI 模型"."""
    text = ""
    for spelling in filter(None, spellings):
        is_tight = not text or is_unspaced(text[-1]) or is_unspaced(spelling[0])
        text += spelling if is_tight else f" {spelling}"
    return text
