"""Finds the answers to questions such as "What is your postcode?".

A recogniser garbles a dictated value, so that often only its place in the dialogue gives it away.
None of this needs to know who speaks, since a plain job does not.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from stenofarm.redaction import lexicon
from stenofarm.redaction.dialogue import Dialogue, Token, Tokens, is_backchannel, text_of

Topic = Literal["name", "address", "birth_date", "email"]

_PERSON = (
    r"(?:customer|client|patient|caller|person|(?:account |card |policy )?holder|cardholder"
    r"|policyholder|passenger|guest|child|son|daughter|wife|husband|partner|mother|father|doctor"
    r"|contact|recipient|payee|applicant|tenant|owner|employee|member|next of kin)"
)
_THINGS = """brand company business company's product file user street road drug medication domain its
    good big household to you generic trade town city bank school hotel pet's project"""
_NOT_POSTAL = "email e-mail mail ip web mac website to will we i you they can not"
_TOPICS: dict[Topic, re.Pattern[str]] = {
    "name": re.compile(
        "".join(rf"(?<!\b{word} )" for word in _THINGS.split())
        + rf"\b(?:(?:sur|fore)?name(?:s|'s)?|initials)\b(?! of (?!(?:\w+ )?{_PERSON}))"
        r"|\bwho(?:m|'s| is| am i| are we| do i| have i| i'm| i am| shall i say is)"
        r"(?: \w+){0,4}? (?:speaking|talking|calling|chatting|dealing|on the (?:line|phone))"
        r"(?: to| with)?\b"
        rf"|\bwho(?:'s| is) (?:this|the {_PERSON}|(?:the|this) \w+ (?:for|under))\b|\bwho you are\b"
        r"|\b(?:what|how) (?:\w+ ){1,5}(?:call|address) you\b|\b(?:are you|you're) called\b"
        r"|\b(?:identify|introduce) yourself\b|\byou go by\b"
    ),
    "address": re.compile(
        "".join(rf"(?<!\b{word} )" for word in _NOT_POSTAL.split())
        + r"\baddress\b(?! (?:the|this|that|these|those|it|any|some|our)\b)"
        r"|\b(?:post(?:al)?[ -]?code|zip(?:[ -]?code)?|eircode)s?\b"
        r"|\b(?:house|flat|apartment|door|building) (?:number|name)\b|\bstreet name\b"
        r"|\b(?:what|which|your) (?:street|road)\b|\bwhere(?:abouts)? (?:\w+ ){1,3}(?:live|reside)\b"
        r"|\bwhere (?:\w+ ){1,5}(?:deliver|ship|post|mail|sen[dt])(?:ed|ped)?\b"
    ),
    "birth_date": re.compile(
        r"\b(?:(?:date|day|year|month)s? of (?:\w+ )?birth|birth[ -]?(?:date|day|year|month)"
        r"|d[ .-]?o[ .-]?b|(?<!where were you )(?<!where was he )(?<!where was she )born)(?:'s)?\b"
    ),
    "email": re.compile(r"\be[ -]?mail(?: address)?(?:'s)?\b"),
}
# Asks for the last topic once more, or for more of it.
_FOLLOW_UP = re.compile(
    r"\b(?:spel[lt]\w*|letters?|phonetic\w*|repeat|again|(?:once|one) more|pardon|slow(?:ly|er)"
    r"|didn't (?:\w+ )?(?:catch|get|hear|understand)|missed that|broke up|breaking up|cut out"
    r"|(?:what|how) (?:was|is) that (?:sorry|written)|what was that$|the rest|(?:last|second) (?:part|bit|half)"
    r"|(?:and|what|which) (?:the )?(?:year|month|day|town|city|state|county)"
    r"|(?:not|isn't|doesn't) (?:\w+ )?(?:match|matching|coming up|finding)|^sorry$)\b"
)
_HOLD = re.compile(
    r"\b(?:(?:one|a|just a|two) (?:moment|sec|second|minute|secs|seconds)|(?:hold|hang) on"
    r"|bear with|let me|let's see|take your time|when(?:ever)? you're ready|no (?:problem|rush)"
    r"|i'm ready|are you ready|here (?:it is|we go))\b"
)
_REQUEST = re.compile(
    r"\b(?:your|please|(?:can|could|may|would|will|do|did|shall|should|if) (?:i|you|we)"
    r"|what|what's|which|who|whom|who's|whose|when|where|whereabouts|how"
    r"|need|needs|tell|give|state|confirm|verify|provide|say|spell|take|enter|ask)\b"
)
_QUESTION = re.compile(
    r"(?:(?:and|so|now|okay|ok|right|alright|great|thanks|thank you|um|uh) )*"
    r"(?:what|what's|which|when|where|how|who|why do|is (?:there|that|it|this)"
    r"|(?:can|could|may|would|will|do|did|have|are|were) (?:i|you|we)) \w\w"
)
_OTHER_TOPIC = re.compile(r"\b(?:number|card|phone|digits|amount|reference|password|pin)\b")
_LEAD_IN = re.compile(
    r"(?:(?:yes|yeah|yep|no|sure|okay|ok|oh|so|well|right|alright|of course|certainly|sorry|hi|hello"
    r"|and|um|uh|er|erm|please|thanks|thank you|it's|its|it is|is|was|that's|that is|this is|i'm"
    r"|i am|i said|(?:that|it)(?: would| will|'d|'ll) be|(?:would|should|will) be|just|as|under"
    r"|spel(?:t|led)|i live (?:at|in|on)|i was born(?: on| in)?"
    r"|(?:my|the|his|her) (?:\S+ ){0,3}?(?:(?:sur)?name|address|\w*code|birth\w*|e-?mail)(?:'s| is)"
    r") )*"
)
_LEAD_OUT = re.compile(r"(?: (?:please|thanks|thank you|speaking|here|sorry|i think|i believe))*$")
# A question stays open for this many seconds after the last thing that bore on it,
_OPEN_SECONDS = 60
# and for this many sentences about something else.
_OPEN_SENTENCES = 3


@dataclass(frozen=True)
class Reply:
    """Words that may hold a value of the topic."""

    # Without "yes, it's" before them and "please" after.
    tokens: Tokens
    # They come where the answer is due, so they are taken for it unless they look like ordinary
    # talk. If not, they must look like a value.
    is_due: bool = False
    # They follow the topic's words in the same sentence, as in "my postcode is ...".
    is_inline: bool = False


def find_answers(
    dialogue: Dialogue, topic: Topic, pick: Callable[[Reply], Tokens]
) -> Iterator[Tokens]:
    """Yield the values that `pick` finds in the replies to each mention of the topic."""
    deadline, patience, is_due, is_alone = -1.0, 0, False, True
    asker = None
    for sentence in dialogue.sentences:
        text, party = text_of(sentence), sentence[0].word.party
        mentions = {name: m for name, pattern in _TOPICS.items() if (m := pattern.search(text))}
        is_recent = sentence[0].word.start <= deadline
        follow_up = _FOLLOW_UP.search(text) if is_recent and not mentions else None
        if topic == "name" and not (mentions or _is_other_topic_open(dialogue, sentence[0])):
            follow_up = follow_up or re.search(r"\bspel[lt]\w*", text)
        if cue := mentions.get(topic) or follow_up:
            rest = sentence[text.count(" ", 0, cue.end()) + 1 :]
            if topic in mentions:
                is_alone = len(mentions) == 1
            value = pick(Reply(_core(rest), is_inline=True))
            # "It's Smith again" holds the value before its cue.
            value = [*value, *pick(Reply(_core(sentence[: len(sentence) - len(rest)])))]
            yield value
            is_request = bool(follow_up) or _is_request(sentence, text)
            is_due = not value and (is_request or len(sentence) <= 4 or _is_cut_off(rest))
            if is_due or value:
                deadline, patience = sentence[-1].word.end + _OPEN_SECONDS, _OPEN_SENTENCES
                asker = party
        elif mentions and _is_request(sentence, text):
            deadline = -1
        elif not is_recent or patience <= 0 or is_backchannel(sentence):
            continue
        elif _HOLD.search(text) or _is_question(sentence, text):
            if value := pick(Reply(_core(sentence))):
                yield value
            elif _OTHER_TOPIC.search(text) and not _HOLD.search(text):
                deadline = -1
            # The caller may ask "Which one?" before answering.
            elif not _HOLD.search(text) and party == asker and not (is_due and len(sentence) <= 3):
                patience = patience - 1 if is_due else 0
                is_due = False
        elif value := pick(Reply(_core(sentence), is_due and is_alone, is_due and not is_alone)):
            yield value
            deadline, patience = sentence[-1].word.end + _OPEN_SECONDS, _OPEN_SENTENCES
            is_due = False
        else:
            patience -= 1


def is_ordinary_talk(tokens: Tokens, is_evidence: Callable[[Token], object]) -> bool:
    """Return whether too few of a reply's words look like a value for it all to be one."""
    return 3 * sum(bool(is_evidence(token)) for token in tokens) < len(tokens)


def _is_other_topic_open(dialogue: Dialogue, token: Token) -> bool:
    """Return whether "How do you spell that?" would be about something other than a name."""
    before = dialogue.before(token, 30)
    last = {name: m.end() for name, pattern in _TOPICS.items() for m in pattern.finditer(before)}
    return bool(last) and max(last, key=last.__getitem__) != "name"


def _is_request(sentence: Tokens, text: str) -> bool:
    return sentence[-1].word.text.endswith("?") or bool(_REQUEST.search(text))


def _is_question(sentence: Tokens, text: str) -> bool:
    """Return whether a sentence asks something. An answer may have a question mark too."""
    core = _core(sentence)
    is_mostly_common = 2 * sum(token.is_common for token in core) >= max(len(core), 2)
    return bool(_QUESTION.match(text)) or (sentence[-1].word.text[-1:] == "?" and is_mostly_common)


def _is_cut_off(rest: Tokens) -> bool:
    """Return whether a sentence ends like "my postcode is", with the value still to come."""
    return bool(rest) and not _core(rest)


def _core(tokens: Tokens) -> Tokens:
    text = text_of(tokens)
    lead_in, lead_out = _LEAD_IN.match(text + " "), _LEAD_OUT.search(" " + text)
    start = lead_in[0].count(" ") if lead_in else 0
    end = len(tokens) - (lead_out[0].count(" ") if lead_out else 0)
    # "Okay" before "A R L" is the letter K.
    if start < end and _is_symbol(tokens[start]):
        while start and _may_be_letter(tokens[start - 1]):
            start -= 1
    return tokens[start:end]


def _is_symbol(token: Token) -> bool:
    is_short = len(token.bare) == 1 or token.is_fragment
    return bool(token.letters or token.digits or token.is_code or is_short)


def _may_be_letter(token: Token) -> bool:
    is_homophone = token.bare in lexicon.LETTER_HOMOPHONES or token.bare == "er"
    return is_homophone and not token.ends_clause
