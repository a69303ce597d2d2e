"""Finds letters that are spelled out: "K-O-W", "k o w", "K as in kilo" and "kilo oscar whiskey"."""

from collections.abc import Iterator
from itertools import groupby

from stenofarm.redaction import lexicon
from stenofarm.redaction.dialogue import Token, Tokens, runs, trimmed
from stenofarm.redaction.passage import word_set

# These stand beside a spelling more often than they are a misheard letter of it.
_USUALLY_WORDS = word_set("and in an or as yes okay ok hi hey i'm we said you oh our")


def dictated_runs(tokens: Tokens, with_digits: bool = False) -> Iterator[Tokens]:
    """Yield the runs of letters, and perhaps digits, with the misheard ones among them."""

    def is_sure(token: Token) -> bool:
        is_digit = with_digits and (token.digits or token.is_code)
        return bool(token.letters or token.illustrates or is_digit)

    for run in runs(tokens, lambda token: is_sure(token) or may_be_spelled(token)):
        parts = [list(part) for _, part in groupby(run, key=lambda token: token.word.sentence)]
        kept = [at for at, part in enumerate(parts) if any(map(is_sure, part)) or _is_letter(part)]
        if not any(map(is_sure, run)):
            continue
        run = [token for part in parts[kept[0] : kept[-1] + 1] for token in part]
        inner = trimmed(run, lambda token: is_sure(token) or not _is_usually_word(token))
        # "I" and "a" are letters only right beside another.
        start, end = run.index(inner[0]), run.index(inner[-1]) + 1
        while start and run[start - 1].bare in ("a", "i"):
            start -= 1
        while end < len(run) and run[end].bare in ("a", "i"):
            end += 1
        yield run[start : len(run) if run[-1].ends_sentence and run[-1].bare != "and" else end]


def may_be_spelled(token: Token) -> bool:
    """Return whether a token may be part of a spelling, perhaps misheard."""
    is_listed = token.bare in lexicon.LETTER_HOMOPHONES or token.bare in lexicon.SPELLING_WORDS
    is_hesitation = token.bare in lexicon.HESITATIONS
    return bool(
        token.letters or token.illustrates or token.is_fragment or is_listed or is_hesitation
    )


def is_spelling(run: Tokens, is_expected: bool = False) -> bool:
    """Return whether a run has more letters than "a CT" or "the U.S." has."""
    letters = "".join(token.letters for token in run)
    if any(token.illustrates for token in run):
        return is_expected or len(letters) > 1 or len(run) > 3
    likely = len(letters) + sum(token.is_fragment or token.bare in ("a", "i") for token in run)
    if is_expected:
        return bool(letters) and likely >= 2
    # NATO's letters are words too: "a golf hotel in India".
    if all(token.bare in lexicon.NATO for token in run if token.letters):
        return len(letters) >= 3 + any(token.is_common for token in run)
    # "The U.S. and U.K." spell nothing, and a repeated letter is a stammer.
    is_abbreviation = all(
        "." in token.bare and len(token.letters) <= 3 for token in run if token.letters
    )
    return len(set(letters)) >= 2 and (len(letters) >= 3 or likely >= 4) and not is_abbreviation


def spelled_word(run: Tokens) -> str:
    """Return what a run spells, as far as that can be told."""
    word, times = "", 1
    for token in run:
        if token.bare in lexicon.SPELLING_WORDS or token.illustrates:
            times = 2 if token.bare == "double" else 1
            word += " " * (token.bare == "space")
        elif token.bare not in lexicon.HESITATIONS:
            word += (token.letters or lexicon.LETTER_HOMOPHONES.get(token.bare, token.bare)) * times
            times = 1
    return word


def _is_letter(part: Tokens) -> bool:
    return len(part) == 1 and part[0].bare in ("a", "i") and part[0].ends_sentence


def _is_usually_word(token: Token) -> bool:
    lists = (_USUALLY_WORDS, lexicon.HESITATIONS, ("a", "i", "letter", "space"))
    return any(token.bare in each for each in lists)
