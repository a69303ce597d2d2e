"""An agent's side of an identity check, to put between the answers in EVI, which has none.

A model wrote these, as it wrote the rules. Each pair is the wordings for the tuning half, and
those for the scoring half, which the rules were not run on as they were tuned.
"""

Wordings = tuple[list[str], list[str]]


def _split(tuning: str, scoring: str) -> Wordings:
    tuned, scored = (
        [line.strip() for line in text.strip().splitlines()] for text in (tuning, scoring)
    )
    return tuned, scored


ASK = {
    "postcode": _split(
        """
        What is your postcode?
        Can I take your postcode, please?
        And the postcode?
        Could you confirm the post code on the account for me?
        I just need your postcode first.
        Postcode, please.
        What's the postal code where you live?
        To find you on the system, tell me your postcode.
        """,
        """
        Let's start with your postcode.
        Which postcode do we have you down at?
        May I have the postcode for the property?
        Would you mind giving me your home postcode?
        First I need the postcode that the card is registered to.
        Do you know the postcode there?
        Right, and your postcode is?
        If you give me the postcode, I'll look that up.
        Postcode?
        Just to be sure I have the right record, what postcode is it?
        """,
    ),
    "name": _split(
        """
        What is your full name?
        Can I take your name, please?
        Who am I speaking to?
        And the name on the account?
        Please tell me your first and last name.
        Could I get the account holder's name?
        Who's calling, please?
        I'll need your name too.
        """,
        """
        And who do I have the pleasure of speaking with?
        What name is it under?
        May I ask who is calling?
        Would you state your first name and surname for me?
        Your name, please?
        Now I need the name as it appears on the card.
        Whose name is the policy in?
        Sorry, I didn't ask your name.
        And you are?
        Let me have your full name as well.
        """,
    ),
    "dob": _split(
        """
        What is your date of birth?
        And your date of birth, please?
        When were you born?
        Can you confirm your birth date for me?
        When is your birthday?
        Lastly, I need your DOB.
        """,
        """
        Date of birth?
        Could I also take your date of birth for security?
        On what date were you born?
        And what's your birthday, including the year?
        Please give me the day, month and year you were born.
        The last thing I need is a date of birth.
        What birth date should I have here?
        Just confirm your D.O.B. and we're done.
        """,
    ),
}
ASK_AGAIN = _split(
    """
    Sorry, could you repeat that?
    I didn't catch that.
    Can you say that again, please?
    One more time, please.
    Sorry?
    That's not coming up. Could you say it slowly?
    """,
    """
    Pardon me?
    The line is bad. Say that once more for me.
    I'm sorry, I missed that.
    Could you run that by me again?
    Hmm, I can't find it. Let's try again.
    Would you mind repeating it?
    Sorry, what was that?
    Come again?
    """,
)
ASK_TO_SPELL = _split(
    """
    Could you spell that for me?
    How do you spell that?
    Please spell your name.
    Can you give me that letter by letter?
    """,
    """
    And how is that spelt?
    Would you spell it out, please?
    I'd better check the spelling.
    Can you spell your first name and then your surname?
    One letter at a time, if you would.
    """,
)
# The caller, before some answers.
DELAY = _split(
    """
    Sure, one moment.
    Yes, of course.
    Hold on, let me check.
    Okay.
    """,
    """
    Yeah, just a second.
    Hang on a minute.
    No problem.
    Um, let me think.
    Certainly.
    """,
)
# The agent, after an item.
ACKNOWLEDGE = _split(
    """
    Thank you.
    Great, thanks.
    Okay, I have that.
    """,
    """
    Lovely.
    That's fine, thank you.
    Right, that matches what I have.
    """,
)
# Talk with nothing to mask, before and after the check. The agent and the caller alternate at `|`.
OPENING = _split(
    """
    Good morning, how can I help? | I'd like to ask about my last bill.
    Thanks for calling. What can I do for you? | My parcel was due on the 3rd of May.
    """,
    """
    Customer services, good afternoon. | Hi, my broadband has been down since 9 June.
    Hello, you're through to the claims team. | I'm ringing about a cracked windscreen.
    """,
)
CLOSING = _split(
    """
    When did the problem start? | On the 2nd of March. | I'll send an engineer. | Thanks, bye.
    How much was the charge? | About 45 pounds. | I have refunded it. | Great.
    """,
    """
    Which day suits you for a visit? | 14 October, after lunch. | That is booked. | Cheers.
    What colour is the car? | Silver. | And where did it happen? | On holiday in Spain.
    """,
)
