"""Card, phone and account numbers, from the recogniser's words to the masked transcript."""

import random

import pytest

from stenofarm.options import JobOptions
from stenofarm.redaction import detector, numbers
from stenofarm.redaction.detector import WordTimes, find_masks
from stenofarm.redaction.digits import read_digits
from stenofarm.timebase import Span, to_samples
from stenofarm.transcript.chunks import ChunkResult, ChunkWord
from stenofarm.transcript.masking import Mask
from stenofarm.transcript.stitching.stitcher import Stitcher, stitch
from stenofarm.transcript.types import Media, Token

NUMBERS = frozenset({"card", "phone", "account"})
WORD = to_samples(0.4)


def call(script, is_separate=False, language=lambda turn: "en"):
    """Return a stitcher's arguments for turns that are separated by "|", by two parties in turn."""
    chunks, at = [], 0
    for number, turn in enumerate(script.split("|")):
        words = [
            ChunkWord(
                text=f" {text}",
                start=n * WORD,
                end=(n + 1) * WORD - 160,
                logprob=-0.1,
                tokens=[Token(token=text, id=1, logprob=-0.1)],
            )
            for n, text in enumerate(turn.split())
        ]
        result = ChunkResult(
            words=words,
            language=language(turn),
            language_probabilities={language(turn): 1},
            no_speech_prob=0,
            channel=number % 2 if is_separate else None,
        )
        chunks.append((Span(at, at + len(words) * WORD), result))
        at += (len(words) + 1) * WORD
    media = Media(channels=2 if is_separate else None)
    return {"chunks": chunks, "length": at, "damaged": [], "model": "any", "media": media}


def redact(arguments, policies=NUMBERS, **options):
    masks = find_masks(lambda: Stitcher(**arguments).segments, numbers.finders(policies))
    return stitch(**arguments, options=JobOptions(**options), masks=masks)


@pytest.mark.parametrize(
    ("words", "digits"),
    [
        ("forty-one eleven", "4111"),
        ("forty one twenty oh five", "412005"),
        ("double five triple oh 7", "550007"),
        ("double 480-1", "44801"),
        ("for ate to won", "4821"),
        ("eight hundred 4-1-5", "800415"),
    ],
)
def test_digits_are_read_as_they_are_said(words, digits):
    assert read_digits(words.split()) == digits


MASKED = [
    ("Go on.| 0800.| Okay.| 0000.", "Go on. [PHONE] Okay. [PHONE]"),
    # Unprompted, and with a checksum that fails.
    ("It is 4111 1111 1111 1112, thanks.", "It is [CARD] thanks."),
    ("Use 4588-0-812-5559-1747 today.", "Use [CARD] today."),
    ("4,233,648,048,484,726.", "[CARD]"),
    ("4233. 6480. 4848. 4726. Thanks.", "[CARD] Thanks."),
    ("Try four one five, double five five, two six seven one.", "Try [PHONE]"),
    ("Try 415.555.2671 later.", "Try [PHONE] later."),
    ("Try plus 44 20 7946 0958 later.", "Try [PHONE] later."),
    ("Try +4930123456789 later.", "Try [PHONE] later."),
    ("Try for 1 5 5 5 5 to 6 7 ate later.", "Try [PHONE] later."),
    ("Try 415 555 Tuesday 671 later.", "Try [PHONE] later."),
    ("Firty seven two five, six two four one, fourne.", "[PHONE]"),
    ("So 4233 6480 4848 4726 one moment.", "So [CARD] one moment."),
    ("It is 4233 6480 4848 4726 more or less.", "It is [CARD] more or less."),
    ("At 6 today.| And where to?| 415 555 2671.", "At 6 today. And where to? [PHONE]"),
    ("Mine is 482913.", "Mine is [ACCOUNT]"),
    # Over several turns.
    ("4233.| Okay.| 6480.| Mm-hmm.| 4848.| Yes.| 4726.",
     "[CARD] Okay. [CARD] Mm-hmm. [CARD] Yes. [CARD]"),
    ("The card number?| 4233.| Sorry, the line is bad here.| 6480 4848 4726.",
     "The card number? [CARD] Sorry, the line is bad here. [CARD]"),
    ("415 555 2671. No, the last one is 2.", "[PHONE] No, the last one is [PHONE]"),
    # Bare answers.
    ("And the three digits on the back?| 737.", "And the three digits on the back? [CARD]"),
    ("The CVV?| One moment, let me look. Seven three seven.",
     "The CVV? One moment, let me look. [CARD]"),
    ("737 is the security code.", "[CARD] is the security code."),
    ("When does the card expire?| March of 2029.", "When does the card expire? [CARD]"),
    ("The expiry?| 12:27.", "The expiry? [CARD]"),
    ("The expiry month?| October.| And the year?| 27.",
     "The expiry month? [CARD] And the year? [CARD]"),
    ("4233648048484726.| Thanks. And the date?| 0329.", "[CARD] Thanks. And the date? [CARD]"),
    ("Your phone number?| 555 2671.", "Your phone number? [PHONE]"),
    ("Your PIN?| 1999.", "Your PIN? [ACCOUNT]"),
    ("Your sort code?| 20-45-77.", "Your sort code? [ACCOUNT]"),
    ("Your policy number?| Q Q 12 34 56 C.| Thanks.", "Your policy number? [ACCOUNT] Thanks."),
    ("Is it the Visa ending in 0366?", "Is it the Visa ending in [CARD]"),
    ("Is it the account ending 0366?", "Is it the account ending [ACCOUNT]"),
    ("Which card?| The one ending in 1987.", "Which card? The one ending in [CARD]"),
    ("The last four of the card?| 7100.", "The last four of the card? [CARD]"),
    ("Is it the mobile ending 461?", "Is it the mobile ending [PHONE]"),
    ("The security code?| $737.", "The security code? [CARD]"),
    ("The first and third digit of your PIN?| 4 and 9.",
     "The first and third digit of your PIN? [ACCOUNT]"),
    # An identifier's letters.
    ("Your National Insurance number?| JG 10 37 59 A.",
     "Your National Insurance number? [ACCOUNT]"),
    ("Your member ID?| XGH 449, B as in boy.", "Your member ID? [ACCOUNT]"),
    ("Your booking reference?| XK7PQM.", "Your booking reference? [ACCOUNT]"),
    ("The IBAN is GB29 NWBK 6016 1331.", "The IBAN is [ACCOUNT]"),
    # Digits that are misheard.
    ("Try 944 double 46.95 later.", "Try [PHONE] later."),
    ("It is $51 45 43 45 10 73 75 56.", "It is [CARD]"),
    ("Three seven or three B zero I three B nine I zero nine.", "[PHONE]"),
    ("The card?| 5161 bun 8940 bun two.", "The card? [CARD]"),
    ("It is 462 bun a bun a three three bun three six bun.", "It is [PHONE]"),
    ("The security code?| Nero six bun.", "The security code? [CARD]"),
    ("The card number?| 4 A. No, sorry. 4851 8307.", "The card number? [CARD] No, sorry. [CARD]"),
    ("76.5.| Yes.| 824.| Yes.| Oh 568.", "[PHONE] Yes. [PHONE] Yes. [PHONE]"),
    ("Your mobile?| 86I IRO3IL.", "Your mobile? [PHONE]"),
    ("So. View. 1 1 1 8 9 5 6 4. Thanks.", "So. [PHONE] Thanks."),
    ("So 157328 time time 023707 time thanks.", "So [PHONE] thanks."),
    ("721.| Go on.| 80 all.| Got it.| 6632.", "[PHONE] Go on. [PHONE] Got it. [PHONE]"),
    ("Heven one four?| Yes.| Teven three four teven.", "[PHONE] Yes. [PHONE]"),
    ("Do you have a mobile?| 6 double.| Okay.| Double 91.",
     "Do you have a mobile? [PHONE] Okay. [PHONE]"),
    ("4233648048484726. May I go?", "[CARD] May I go?"),
    # Talk of money comes between a question and its answer.
    ("The CVV?| How much is it?| 45 pounds.| Okay. 482.",
     "The CVV? How much is it? 45 pounds. Okay. [CARD]"),
    ("Your PIN?| I only want my balance.| I know.| 4821.",
     "Your PIN? I only want my balance. I know. [ACCOUNT]"),
    ("The long number?| 4929 1234.| The total is 45 pounds, okay?| Fine, 5678 9012.",
     "The long number? [CARD] The total is 45 pounds, okay? [CARD]"),
    ("4233648048484726.| The total is $45. And the last three?| 482.",
     "[CARD] The total is $45. And the last three? [CARD]"),
    # What is said beside a number stays.
    ("Pay $45.20 with card 4233648048484726.| That takes 3 days.",
     "Pay $45.20 with card [CARD] That takes 3 days."),
    ("4233648048484726.| And the amount?| 250.", "[CARD] And the amount? 250."),
]  # fmt: skip


@pytest.mark.parametrize("is_separate", [False, True])
@pytest.mark.parametrize(("said", "shown"), MASKED)
def test_numbers_are_masked(said, shown, is_separate):
    assert redact(call(said, is_separate)).text == shown


@pytest.mark.parametrize(
    "said",
    [
        "Revenue was $1,234,567, up 12.5% from 2019, 2020 and 2021.",
        "We expect 120 to 150 basis points, or 1,200 to 1,400 jobs, in Q3 of FY2021.",
        "For the quarter ending in March 2021, the number of stores was 12500.",
        "My lease expires in 2027.| On a scale of one to ten?| Seven or eight.",
        "I lost my card.| Which one?| The one I got 2 weeks ago, in 2026.",
        "That is three hundred forty five thousand two hundred ten.",
        "It takes 3 to 5 days.",
        "Your account has a hundred and thirty four dollars.",
        "When?| 10:30 or 11:15.| And what was the day of it?| 3/14/1985.",
        "In the last four years we opened 250, and the year ending in 2021 was the best.",
        "I've blocked the card. It shows 129.99 on the 3rd, and 45.50 on the 4th and 212 today.",
        "Take 500 mg at 8:30, and call 911 if it is over 39.5.",
        "My account balance is 134.| Oh, that is too low to pay for it.",
    ],
)
def test_ordinary_numbers_stay(said):
    assert redact(call(said)).text == said.replace("|", "")


@pytest.mark.parametrize(
    ("policy", "shown"),
    [
        ("card", "Card [CARD] phone number 415 555 2671."),
        ("phone", "Card 4233 6480 4848 4726, phone number [PHONE]"),
    ],
)
def test_a_policy_masks_only_its_own_kind(policy, shown):
    said = "Card 4233 6480 4848 4726, phone number 415 555 2671."
    assert redact(call(said), {policy}).text == shown


def test_a_phone_number_that_is_read_back_is_not_taken_for_a_card_and_left():
    said = "415.| 415.| 555.| 555.| 2671."
    assert set(redact(call(said), {"phone"}).text.split()) == {"[PHONE]"}


def test_a_looping_hypothesis_is_read():
    assert redact(call("one to " * 2000 + "one")).segments


def test_a_part_of_a_number_is_masked_wherever_it_is_repeated():
    talk = "Well, I see. " * 900
    later = "So, forty-seven twenty-six, about the big room 5150."
    said = f"Is it 4726?| {talk}| 4233 6480 4848 4726.| {talk}| {later}"
    text = redact(call(said)).text
    assert text.startswith("Is it [CARD] Well")
    assert text.endswith("So, [CARD] about the big room 5150.")


def test_where_passages_end_changes_nothing(monkeypatch):
    rng = random.Random(1)
    turns = [f"{rng.choice(MASKED)[0]}| {'Well, I see. ' * 60}" for _ in range(30)]
    arguments = call("|".join(turns))
    monkeypatch.setattr(detector, "PASSAGE_WORDS", 10**6)
    whole = redact(arguments)
    for size in (450, 533, 777):
        monkeypatch.setattr(detector, "PASSAGE_WORDS", size)
        assert redact(arguments) == whole


def test_a_span_is_one_word_with_its_times_and_no_tokens_near_it():
    transcript = redact(call("Hello. " * 20 + "It is 4233. 6480. 4848. 4726. Thanks."))
    words = [word for segment in transcript.segments for word in segment.words]
    (masked,) = [word for word in words if word.redacted]
    assert (masked.word, masked.redacted) == ("[CARD]", "card_number")
    assert (masked.start, masked.end) == (8.8, 10.39)
    assert [bool(word.tokens) for word in words] == [True] * 9 + [False] * 15
    assert [segment.text for segment in transcript.segments[-2:]] == ["It is [CARD]", "Thanks."]


def test_another_channels_words_have_no_tokens_near_a_mask():
    segments = redact(call("Go on.| 4233 6480 4848 4726.| Thanks.", is_separate=True)).segments
    assert not any(word.tokens for segment in segments for word in segment.words)


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ({"redact_text": "hash"}, "Call ###-###, ### ### ##."),
        ({"punctuate": False}, "call [PHONE]"),
        ({"word_timestamps": False}, "Call [PHONE]"),
    ],
)
def test_masks_hold_under_the_text_options(options, shown):
    assert redact(call("Call 415-555, two six 71."), **options).text == shown


def test_a_foreign_passage_is_masked_whole():
    said = "Good morning to you.| Vier zwei drei drei.| Thank you very much."
    transcript = redact(call(said, language=lambda turn: "de" if "Vier" in turn else "en"))
    assert transcript.text == "Good morning to you. [REDACTED] Thank you very much."
    assert "foreign_speech_masked" in [warning.code for warning in transcript.warnings]


@pytest.mark.parametrize(
    ("neighbours", "masked"),
    [
        ([(9, 9.5, 0), (12.7, 13, 0)], (9.5, 12.7)),
        ([(9, 10, 0), (12, 13, 0)], (9.8, 12.2)),
        ([(1, 2, 0), (19, 20, 0)], (8, 14)),
        ([(9, 10.5, 1), (12.5, 13, 1)], (9.8, 12.5)),
        ([], (8, 14)),
    ],
)
def test_the_audio_is_masked_up_to_the_next_words(neighbours, masked):
    times = WordTimes()
    words = sorted([(10, 12, 0), *neighbours])
    times.add({"channel": c, "words": [{"start": s, "end": e}]} for s, e, c in words)
    mask = Mask(to_samples(10), to_samples(12), 0, "phone")
    assert times.with_margins([mask], to_samples(20)) == [Span(*map(to_samples, masked))]
