"""The name, address, birth_date and email policies, with the real NER model.

In each case `|` ends a sentence, and the words in braces are those to be masked, and no others.
"""

import pytest

from stenofarm.catalog.models import NER_MODEL
from stenofarm.options import Policy
from stenofarm.redaction.detector import OVERLAP_WORDS, PASSAGE_WORDS, find_masks
from stenofarm.redaction.personal import finders
from stenofarm.timebase import to_samples

NAMES = """
Who am I speaking to? | {Anna Kowalski.} | Thank you, Ms. {Kowalski.}
Can I take your name? | Sure, one moment. | Okay. | It's {river stone.}
Your surname, please? | {Bull.} | Sorry? | {Bull.} | And what can I do for you? | Billing.
First name? | {Will.} | And last name? | {Young.} | I will check.
hi my name is {maria brown} i lost my card | it was in a brown envelope
hello this is {priya} from accounts
Good morning, {Tom} speaking.
My name's {Oluwaseun Adeyemi} and I'm calling about a refund.
I spoke to {Sarah Chen} yesterday, and Dr. {Patel} the day before.
It is under Mr. | {Oyelaran.}
Is {Nakamura} there? | Her name is {Yuki Nakamura.}
That's {K-O-W-A-L-S-K-I.}
so that's {k o w a l s k i} and I live alone
It's {K as in kilo, O as in Oscar, W.}
{T for Tommy, A, double L.} | Thanks.
{Sierra Mike India Tango Hotel.}
How do you spell that? | {okay are why es}
Could you spell it? | {B, A,} | Mm-hm. | {R, R.} | Thank you.
{S-T-O-N-E.} | Thank you. | I have the {Stone} account here.
Your name and date of birth? | {Peter Ng,} 4 May 1962.
What's your name? | Why do you need it? | For the record. | {Gus Fring.}
What is the name of the medication? | Ibuprofen.
What's your company name? | Plumbing supplies.
What's your name? | I'd rather not say. | That's fine.
Your name? | Hold on a sec, it's {river stone.}
Your name? | Just a moment, please. | {Stone.}
The name appears on the card.
And you are? | {Hope Little.}
Mother's maiden name? | {Long.}
Sales grew in the U.S. and U.K.
He has Crohn's disease and had a CT scan in the U.S. last year.
We stayed at a golf hotel in India.
I I I think it's a a plan B.
This is ridiculous. | I'm calling from Manchester. | Hello, Customer Services.
"""
ADDRESSES = """
What's your postcode? | {SW1A 1AA.}
And the postcode? | Hang on. | {and 4 you 9 pee el} | Thanks.
My postcode is {N4 9PL} and I'd like a quote.
It went to {M1 4BT} by mistake.
send it to {s w one a one a a} please
{Bravo 6 8 Zulu Sierra.}
It's {K1A 0B1,} in Canada.
What's the zip code? | {Nine four one} | Okay. | {oh seven.}
My zip is {94107.} | Is that {9 4 1 0 7?}
They moved to {Austin, Texas 78701.}
I live at {42 Elm Street, Springfield,} and I work from home.
Send it to {Flat 3, 221B Baker Street, London NW1 6XE,} please.
It's {1600 North Maple Avenue, apartment 4B, Portland, Oregon 97201.}
i'm at {twenty seven mill lane} if you need me
We are at {9 Orchard Close in Reading.} | How far is {Orchard Close?}
I live on {Harcourt Road.}
Write to {PO Box 1234, Denver.}
What's the address? | {Rose Cottage, Little Snoring.} | And how many parcels? | Two.
Could you confirm your address? | {12 the green} | {Ashford.} | Thank you.
What's your address? | It's the same as before. | When did it break? | In 2019.
What's your email address? | Bob 77 at example dot com.
Your name and postcode? | Anna Kowalski. | {N4 9PL.}
Could you please address pricing? | Sure, Europe grew 5% overall.
The zip is, uh, one moment. | {6 0 6 1 4.}
The address is {12B High St.} | {Leeds LS1 4AP.}
Next is the first line of the address. | {8 The Willows.}
Where are we delivering to? | {2200 Broadway, Unit 5.}
Your name and address? | Helen Marsh, {8 The Willows, Kendal.}
So I've got you at {118 West 73rd, apartment 9C.}
It was {7 The Maltings, Ely, CB7 4AB.}
We opened 12 Tesco stores.
We flew from Paris to Brazil, and Wall Street was pleased.
It's a 20 minute drive, or 3 miles down the road.
Take a 100 mg tablet with B12 at 5 pm.
We will address that in Q3 2025.
I grew up in Leeds.
"""
BIRTH_DATES = """
What is your date of birth? | {The 4th of May, 1962.}
When were you born? | Um, let me think. | {oh four oh five sixty two}
Date of birth? | {04051962.} | Sorry, again? | {4 5 62.}
And your DOB? | {March third,} | Yes. | {nineteen eighty-five.}
Birthday? | {12 June.} | And the year? | {Ninety.}
My date of birth is {05/04/1962} and I have 2 children.
She was born on {January 9, 2015} in Leeds.
I was born in {1962.}
{4 May 1962} is my date of birth.
My name is Ann Lee, {4 May 1962.}
I have {May 4th} here. | Your date of birth? | {The fourth of May, nineteen sixty-two.}
Your name and date of birth? | Peter Ng, {4 May 1962.}
Date of birth? | {1 2 1990.} | When did the pain start? | On the 3rd of March.
Date of birth? | Let me see, it's {4 5 62.}
Date of birth? | {4 5 62,} and do you need my postcode?
Now just the date of birth for the patient. | {March 3, 2019.}
It's John Reilly, {5th of May 1961,} about my results.
Date of birth? | It's for my mum. | She's ill. | She can't talk. | I help. | It's {17 May 1943.}
Hello. | {The 4th of May 1962.}
When did you marry? | 4 May 1992.
When did the pain start? | The 3rd of March, 2021.
Your name? | Ann. | When did you move in? | 4 May 2019.
Where were you born? | In Leeds. | We left after 12 years.
The plan was born out of our work in 2019.
It was my birthday, so we had 3 drinks.
The results for 31 December 2021 were good.
"""
EMAILS = """
Write to {ann.lee@example.com} today.
It's {ann dot lee at example dot co dot uk,} thanks.
you can reach me on {john smith 42 at gmail dot com} any time
My email is {jsmith at example.org.}
It's {J-S-M-I-T-H at hotmail.com.}
What's your e-mail? | It's {k o w} | Okay. | {underscore 7} | Mm-hm. | {at example dot net.}
Your email address? | {Sunflower.} | Yes. | {At outlook.} | Thanks.
That is {ann. lee@ example.com.}
So {ann dot lee,} yes? | My email is {ann dot lee at example dot com.}
Best email? | {ann.lee78 at example.com} Thank you Mr. Lee.
And the email on the account. | {Bluebird 77.}
Can I get an email for you? | It's {all the best 77 at gmail.com.}
I'll send you an email, okay? | Marvellous.
The slides are available at example.com.
Visit us at example dot com.
I sent an email at 5 and looked at it again.
Did you get my email? | Yes, yesterday.
"""
CASES: dict[Policy, str] = {
    "name": NAMES,
    "address": ADDRESSES,
    "birth_date": BIRTH_DATES,
    "email": EMAILS,
}


def masked(case: str, policy: Policy, has_channels: bool = False) -> str:
    """Return the case with braces around what is masked. Sentences alternate between channels."""
    sentences = [each.split() for each in case.replace("{", "").replace("}", "").split("|")]
    segments, clock = [], 0
    for number, sentence in enumerate(sentences):
        words = [
            {"word": w, "start": at / 2, "end": at / 2 + 0.4}
            for at, w in enumerate(sentence, clock)
        ]
        channel = number % 2 if has_channels else None
        segments.append({"words": words, "language": "en", "channel": channel})
        clock += len(words) + 1
    masks = find_masks(segments.copy, finders({policy}, NER_MODEL))

    def written(word: dict) -> str:
        is_masked = any(mask.start <= to_samples(word["start"]) < mask.end for mask in masks)
        return f"{{{word['word']}}}" if is_masked else word["word"]

    return " | ".join(" ".join(map(written, each["words"])) for each in segments).replace(
        "} {", " "
    )


@pytest.mark.parametrize(
    ("policy", "case"),
    [(policy, case) for policy, cases in CASES.items() for case in cases.strip().splitlines()],
)
def test_a_policy_masks_its_values_and_nothing_else(policy: Policy, case: str) -> None:
    assert masked(case, policy) == case


def test_the_caller_may_ask_back_on_the_other_channel() -> None:
    case = "Your postcode? | Do you mean the one I have at work? | Yes. | {and for you nine}"
    assert masked(case, "address", has_channels=True) == case


def test_a_value_is_masked_passages_before_it_is_given_away() -> None:
    talk = "That is all right with me. | " * ((PASSAGE_WORDS + 2 * OVERLAP_WORDS) // 6)
    case = f"It says {{4 May}} here. | {talk}Date of birth? | {{4 May 1962.}}"
    assert masked(case, "birth_date") == case
