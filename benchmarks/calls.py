"""Telephone calls in which a card or phone number is given, with the time of every digit known.

A call is a script of phrases, each recorded or synthesised alone. A phrase of several digits is
spoken fluently, so each of them has the time of the whole phrase.
"""

import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby, pairwise
from pathlib import Path
from random import Random
from typing import Literal, get_args

import numpy as np

from benchmarks.dictation import NAMES, Voice, recorded_voices, trimmed
from stenofarm.audio.pcm import Mono, to_floats
from stenofarm.timebase import SAMPLE_RATE, to_samples, to_seconds

Kind = Literal["card", "phone", "expiry", "code"]
Style = Literal["single", "groups", "fluent", "pairs", "double", "keypad"]
Setting = Literal["answer", "split", "unprompted", "corrected", "read back", "ending in"]
Layout = Literal["mono", "downmixed", "separate"]

AGENT, CALLER = 0, 1
FLITE_VOICES = ("awb", "kal16", "rms", "slt")
ESPEAK_VOICES = ("en-us", "en-gb+f3")
TEENS = [
    "ten",
    "eleven",
    "twelve",
    "thirteen",
    "fourteen",
    "fifteen",
    "sixteen",
    "seventeen",
    "eighteen",
    "nineteen",
]
TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
FAILING_CHECKSUM_SHARE = 0.25

_CARDS = (("4", (4, 4, 4, 4)), ("51", (4, 4, 4, 4)), ("6011", (4, 4, 4, 4)), ("37", (4, 6, 5)))
_PHONES = (("", (3, 3, 4)), ("", (3, 4)), ("07", (5, 3, 3)), ("020", (3, 4, 4)))
_QUESTIONS: dict[Kind, tuple[str, ...]] = {
    "card": (
        "What is the card number?",
        "Can I take the long number on the front?",
        "Please read me the digits on your Visa.",
        "Which card would you like to use?",
        "How would you like to pay today?",
        "Go ahead whenever you are ready.",
        "I just need your debit card details.",
    ),
    "phone": (
        "What is your phone number?",
        "What is the best number to reach you on?",
        "Where can we call you back?",
        "Do you have a mobile?",
        "Can I get a contact for the driver?",
        "And your cell, please?",
        "Where should I text the link?",
    ),
    "expiry": ("And the expiry date?", "When does it expire?", "Valid until?", "Expiration?"),
    "code": ("And the security code?", "The digits on the back?", "And the C V V?", "The code?"),
}
_OPENINGS: dict[Kind, tuple[str, ...]] = {
    "card": ("Just put it on my card,", "I want to pay now, it is", "Let me give you this,"),
    "phone": ("You can call me on", "Try my wife instead, she is on", "Write this down,"),
}
_SMALL_TALK = (
    ("Thanks for calling, how can I help?", "I would like to settle my bill."),
    ("Your total is forty five dollars.", "That sounds right to me."),
    ("It should arrive in three to five days.", "Great, I am home after six."),
    ("Good morning, you are through to sales.", "Hi, I need two more tickets."),
    ("We are open from nine to five.", "I called about this last week."),
    ("Sorry to keep you waiting.", "No problem at all."),
)
_GOODBYES = ("Thank you, that is all done.", "Perfect, have a nice day.", "Thanks, one moment.")
# The agent may go on with this as the caller begins. None of its words sounds like a digit.
_TALK_OVER = "Just so you know, this call is recorded, and we never share your details."
_KEYPAD = {
    key: (row, column)
    for row, keys in zip((697, 770, 852, 941), ("123", "456", "789", "*0#"), strict=True)
    for column, key in zip((1209, 1336, 1477), keys, strict=True)
}


@dataclass(frozen=True)
class Phrase:
    """What one party says without a pause. It has no text if it is keyed. Times are seconds."""

    party: int
    text: str
    # The digits that it gives away, and of what.
    digits: str = ""
    kind: Kind | None = None
    pause_before: float = 0.4
    # The next phrase does not wait for its end.
    is_talked_over: bool = False
    start: float = 0
    end: float = 0


@dataclass(frozen=True)
class Call:
    path: Path
    kind: Kind
    number: str
    style: Style
    setting: Setting
    layout: Layout
    voice: str
    phrases: list[Phrase]


def build_calls(
    manifest: Path, count: int, folder: Path, seed: int, talk_over: bool = False
) -> Iterator[Call]:
    """Write calls into `folder`. The manifest has recorded digits, as for `dictations`."""
    recorded = recorded_voices(manifest)
    synthetic = FLITE_VOICES + ESPEAK_VOICES
    for index in range(count):
        chance = Random(f"{seed} {index}")
        kind: Kind = "phone" if index % 2 else "card"
        agent, caller = chance.sample(synthetic, 2)
        # Recorded voices say only single digits. A synthetic one says the rest of their part.
        is_recorded = chance.random() < 0.4
        style = chance.choice(("single", "groups") if is_recorded else get_args(Style))
        voice = chance.choice(sorted(recorded)) if is_recorded else caller
        setting = "answer" if style == "keypad" else chance.choice(get_args(Setting))
        groups = _number(kind, style, chance)
        script = list(_Script(chance, style, is_recorded).call(kind, groups, setting))
        if talk_over:
            first = next(at for at, phrase in enumerate(script) if phrase.digits)
            script.insert(first, Phrase(AGENT, _TALK_OVER, is_talked_over=True))
        layout = get_args(Layout)[index % 3]
        sounds = [_sound(each, (agent, caller), recorded.get(voice), chance) for each in script]
        path = folder / f"call-{seed}-{index:03}.wav"
        phrases = _record(path, script, sounds, layout, chance)
        yield Call(path, kind, "".join(groups), style, setting, layout, voice, phrases)


def _number(kind: Kind, style: Style, chance: Random) -> list[str]:
    """Return a random number's groups of digits."""
    prefix, sizes = chance.choice(_CARDS if kind == "card" else _PHONES)
    digits = prefix or str(chance.randrange(2, 10))
    while len(digits) < sum(sizes):
        is_repeat = style == "double" and chance.random() < 0.35
        digits += digits[-1] if is_repeat else str(chance.randrange(10))
    if kind == "card":
        error = chance.randrange(1, 10) if chance.random() < FAILING_CHECKSUM_SHARE else 0
        digits = digits[:-1] + str((_luhn_digit(digits[:-1]) + error) % 10)
    return [digits[start:end] for start, end in pairwise([0, *np.cumsum(sizes)])]


def _luhn_digit(digits: str) -> int:
    weighted = (int(digit) * (2 - place % 2) for place, digit in enumerate(reversed(digits)))
    return -sum(sum(divmod(value, 10)) for value in weighted) % 10


class _Script:
    """Writes the phrases of one call."""

    def __init__(self, chance: Random, style: Style, is_recorded: bool) -> None:
        self._chance, self._style, self._is_recorded = chance, style, is_recorded
        self._zero = "zero" if is_recorded else chance.choice(("zero", "oh"))

    def call(self, kind: Kind, groups: list[str], setting: Setting) -> Iterator[Phrase]:
        chance = self._chance
        for exchange in chance.sample(_SMALL_TALK, 1 if kind == "card" else 2):
            yield from map(Phrase, (AGENT, CALLER), exchange)
        if setting == "unprompted":
            yield Phrase(CALLER, chance.choice(_OPENINGS[kind]))
        elif self._style == "keypad":
            yield Phrase(AGENT, f"Please key in your {kind} number now.")
        else:
            yield Phrase(AGENT, chance.choice(_QUESTIONS[kind]))
        yield from self._dictation(kind, groups, setting)
        if setting == "read back":
            yield Phrase(AGENT, chance.choice(("So that is", "Let me repeat that.", "I have")))
            yield from (Phrase(AGENT, self._words(each), each, kind, 0.2) for each in groups)
            yield Phrase(CALLER, "That's right.")
        elif kind == "card":
            yield from self._expiry_and_code(len("".join(groups)))
        if setting == "ending in":
            last = "".join(groups)[-4:]
            yield Phrase(AGENT, chance.choice(("So that is the one ending in", "It ends with")))
            yield Phrase(AGENT, self._words(last), last, kind, 0.08)
        yield Phrase(AGENT, chance.choice(_GOODBYES))

    def _dictation(self, kind: Kind, groups: list[str], setting: Setting) -> Iterator[Phrase]:
        if self._style == "fluent" and setting not in ("split", "corrected"):
            groups = ["".join(groups)]
        mistaken = self._chance.randrange(len(groups)) if setting == "corrected" else None
        for place, group in enumerate(groups):
            if place and setting == "split":
                yield Phrase(AGENT, self._chance.choice(("Okay.", "Yes.", "Got it.", "Go on.")))
            if place == mistaken:
                yield from self._group(kind, group[:-1] + str((int(group[-1]) + 3) % 10))
                yield Phrase(CALLER, self._chance.choice(("No, sorry,", "I mean", "Wait, it's")))
            yield from self._group(kind, group)

    def _expiry_and_code(self, card_length: int) -> Iterator[Phrase]:
        chance = self._chance
        month, year = chance.randrange(1, 13), str(chance.randrange(27, 36))
        yield Phrase(AGENT, chance.choice(_QUESTIONS["expiry"]))
        if self._is_recorded or self._style == "keypad":
            yield from self._group("expiry", f"{month:02}{year}")
        else:
            named = f"{MONTHS[month - 1]} twenty"
            text = f"{chance.choice((named, self._pair(f'{month:02}')))} {self._pair(year)}"
            yield Phrase(CALLER, text, f"{month:02}{year}", "expiry")
        yield Phrase(AGENT, chance.choice(_QUESTIONS["code"]))
        code = "".join(chance.choices("0123456789", k=4 if card_length == 15 else 3))
        yield from self._group("code", code)

    def _group(self, kind: Kind, digits: str) -> Iterator[Phrase]:
        """Yield the caller's phrases for one group of digits."""
        chance, style = self._chance, self._style
        if style == "pairs":
            parts = [digits[at : at + 2] for at in range(0, len(digits), 2)]
        else:
            is_apart = self._is_recorded or style in ("single", "keypad")
            parts = list(digits) if is_apart else [digits]
        longest_pause = 0.4 if style in ("single", "keypad") else 0.1
        for place, part in enumerate(parts):
            text = self._pair(part) if style == "pairs" else self._words(part)
            pause = chance.uniform(0.04, longest_pause) if place else chance.uniform(0.25, 0.7)
            yield Phrase(CALLER, "" if style == "keypad" else text, part, kind, pause)

    def _pair(self, digits: str) -> str:
        if len(digits) == 1 or digits[0] == "0":
            return self._words(digits)
        tens, units = map(int, digits)
        if tens == 1:
            return TEENS[units]
        return f"{TENS[tens - 2]} {NAMES[units]}" if units else TENS[tens - 2]

    def _words(self, digits: str) -> str:
        words = []
        for digit, run in groupby(digits):
            name, count = self._zero if digit == "0" else NAMES[int(digit)], len(list(run))
            is_counted = self._style == "double" and count in (2, 3)
            words += [("double", "triple")[count - 2], name] if is_counted else [name] * count
        return " ".join(words)


def _sound(phrase: Phrase, voices: tuple[str, str], recorded: Voice | None, chance: Random) -> Mono:
    if not phrase.text:
        times = np.arange(to_samples(chance.choice((0.04, 0.07, 0.1, 0.2)))) / SAMPLE_RATE
        return np.sin(2 * np.pi * np.outer(_KEYPAD[phrase.digits], times)).mean(axis=0)
    if recorded and phrase.digits and phrase.party == CALLER:
        samples = to_floats(chance.choice(recorded[int(phrase.digits)]))
    else:
        samples = _synthesised(voices[phrase.party], phrase.text)
    return samples / np.abs(samples).max()


@cache
def _synthesised(voice: str, text: str) -> Mono:
    output = ["-ar", str(SAMPLE_RATE), "-f", "s16le", "-"]
    if voice in FLITE_VOICES:
        # An apostrophe would end the filter's argument.
        source = "flite=text='{}':voice={}".format(text.replace("'", ""), voice)
        pcm = _ffmpeg(["-f", "lavfi", "-i", source, *output])
    else:
        wav = subprocess.check_output(["espeak-ng", "-v", voice, "-s", "160", "--stdout", text])
        pcm = _ffmpeg(["-i", "-", *output], wav)
    return to_floats(trimmed(np.frombuffer(pcm, "<i2")))


def _record(
    path: Path, script: list[Phrase], sounds: list[Mono], layout: Layout, chance: Random
) -> list[Phrase]:
    """Write the call through a noisy telephone line and G.711, and return the timed phrases."""
    pauses = [to_samples(phrase.pause_before) for phrase in script]
    shape = 2, sum(pauses) + sum(map(len, sounds)) + SAMPLE_RATE // 2
    noise = np.random.default_rng(chance.getrandbits(32))
    audio = noise.normal(0, chance.uniform(0.0005, 0.004), shape)
    levels, timed, end = [chance.uniform(0.15, 0.6) for _ in audio], [], 0
    # When each party has finished, so that neither talks over itself.
    free = [0, 0]
    for phrase, pause, sound in zip(script, pauses, sounds, strict=True):
        start = max(end, free[phrase.party]) + pause
        end = free[phrase.party] = start + len(sound)
        audio[phrase.party, start:end] += levels[phrase.party] * sound
        timed.append(replace(phrase, start=to_seconds(start), end=to_seconds(end)))
        end = start if phrase.is_talked_over else end
    if layout == "mono":
        audio = audio.sum(axis=0, keepdims=True)
    source = ["-f", "f64le", "-ar", str(SAMPLE_RATE), "-ac", str(len(audio)), "-i", "-"]
    line = ["-af", "highpass=300,lowpass=3400", "-ar", "8000"]
    codec = chance.choice(("pcm_mulaw", "pcm_alaw"))
    _ffmpeg([*source, *line, "-c:a", codec, "-y", str(path)], audio.T.astype("<f8").tobytes())
    return timed


def _ffmpeg(arguments: list[str], given: bytes = b"") -> bytes:
    return subprocess.check_output(["ffmpeg", "-v", "error", *arguments], input=given)
