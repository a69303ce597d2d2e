"""An agent's side of an identity check, to put between the answers in EVI, which has none.

Each pair is the wordings for the tuning half, and those for the scoring half. A model wrote them.
It wrote the second kind without seeing the rules, which must not be tuned on them.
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
        """
        And your postcode?
        Can I take your postcode, please?
        Postcode, please.
        Could you just confirm the postcode on the account for me.
        What's the postcode there?
        Right, I'll just find your address. What postcode is it?
        If you could pop me your post code, that'd be great.
        And for security, I'll need your home postcode as well.
        Which postcode would we have you registered at?
        I don't need the whole address. Just the postcode will do.
        Would you mind giving me the postcode for where you're living at the moment?
        Okay, and, um, have you got the postcode for the property there.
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
        """
        Can I take your full name, please?
        And your name?
        Who am I speaking with today? First and last name, please.
        First name and surname, please.
        Could you confirm your full name as it appears on the account.
        Let's get your details up. What's your full name?
        And what name is the account under?
        If I could just start with your name in full, please.
        May I ask who's calling? I'll need your surname as well.
        I just need to run through security. Can you state your full name for me.
        Would you mind telling me your forename and your family name?
        Sorry, I should have asked, what was your name, my love?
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
        Date of birth?
        Could I also take your date of birth for security?
        On what date were you born?
        And what's your birthday, including the year?
        Please give me the day, month and year you were born.
        The last thing I need is a date of birth.
        What birth date should I have here?
        Just confirm your D.O.B. and we're done.
        """,
        """
        And your date of birth?
        Date of birth, please.
        Can you confirm your date of birth for me.
        When were you born?
        Nearly there. I just need your date of birth.
        Could I take the day, month and year you were born, please?
        And what's your birthday, including the year?
        For data protection, would you mind giving me your date of birth?
        If I can just grab your DOB as well.
        Just one more security question. What's your birth date?
        What date of birth should we have on file for you?
        Right, and, um, your date of birth is, if you don't mind me asking.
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
    Pardon me?
    The line is bad. Say that once more for me.
    I'm sorry, I missed that.
    Could you run that by me again?
    Hmm, I can't find it. Let's try again.
    Would you mind repeating it?
    Sorry, what was that?
    Come again?
    """,
    """
    Sorry, could you say that again?
    Pardon?
    I didn't quite catch that. One more time, please.
    Can you repeat that for me.
    Sorry, you're breaking up a bit. What was that?
    Would you mind just running that past me again?
    Once more, a little slower, if you can.
    Sorry, I missed the last bit.
    It's ever so noisy in here. Could you give me that one more time?
    Oh, the line cut out just then. Can I have that from the start?
    """,
)
ASK_TO_SPELL = _split(
    """
    Could you spell that for me?
    How do you spell that?
    Please spell your name.
    Can you give me that letter by letter?
    And how is that spelt?
    Would you spell it out, please?
    I'd better check the spelling.
    Can you spell your first name and then your surname?
    One letter at a time, if you would.
    """,
    """
    Could you spell that for me, please?
    And how are you spelling that?
    How's the surname spelt?
    I want to make sure I've got it right. Can you spell it out.
    Would you mind giving me that letter by letter?
    Just the spelling on that, please.
    """,
)
# The caller, before some answers.
DELAY = _split(
    """
    Sure, one moment.
    Yes, of course.
    Hold on, let me check.
    Okay.
    Yeah, just a second.
    Hang on a minute.
    No problem.
    Um, let me think.
    Certainly.
    """,
    """
    Yeah, of course.
    Um, hang on a second.
    Yep, no problem.
    Bear with me, I'm just taking you off speaker.
    Oh, sorry, that's the dog. Get down!
    Right, let me think.
    I did just give all this to your colleague, but okay.
    Sure. Are you ready?
    """,
)
# The agent, after an item.
ACKNOWLEDGE = _split(
    """
    Thank you.
    Great, thanks.
    Okay, I have that.
    Lovely.
    That's fine, thank you.
    Right, that matches what I have.
    """,
    """
    Lovely, thank you.
    Got that.
    Perfect, that matches what I've got here.
    Brilliant. Bear with me while I pop that in.
    Okay, thanks for confirming.
    """,
)
# Talk with nothing to mask, before and after the check. The agent and the caller alternate at `|`.
OPENING = _split(
    """
    Good morning, how can I help? | I'd like to ask about my last bill.
    Thanks for calling. What can I do for you? | My parcel was due on the 3rd of May.
    Customer services, good afternoon. | Hi, my broadband has been down since 9 June.
    Hello, you're through to the claims team. | I'm ringing about a cracked windscreen.
    """,
    """
    Good morning, how can I help? | Hi, I've been charged £42.50 twice.
    Hello, billing. | Hi, it's about my 3rd of March bill. | Okay, let's look. | Thanks.
    Thanks for holding. | My order was due last Friday. | Oh, I'm sorry about that.
    Afternoon, renewals. | Hi, my cover ends on 30 June. | Looking to renew? | Yes, please.
    """,
)
CLOSING = _split(
    """
    When did the problem start? | On the 2nd of March. | I'll send an engineer. | Thanks, bye.
    How much was the charge? | About 45 pounds. | I have refunded it. | Great.
    Which day suits you for a visit? | 14 October, after lunch. | That is booked. | Cheers.
    What colour is the car? | Silver. | And where did it happen? | On holiday in Spain.
    """,
    """
    I've refunded £25. | When will I get it? | By the 14th of May. | Great, thanks.
    It's at our Leeds depot. | Can I collect it? | Yes, from 9 tomorrow. | Lovely, bye.
    The engineer can do 2 October. | Morning? | Yes, between 8 and 12. | That's fine.
    Anything else today? | No, that's everything. | Thanks for calling. | Cheers, bye now.
    """,
)
