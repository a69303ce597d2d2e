"""Finds the answers to questions such as "What is your postcode?".

A recogniser garbles a dictated value, so that often only its place in the dialogue gives it away.
None of this needs to know who speaks, since a plain job does not.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from stenofarm.redaction import lexicon
from stenofarm.redaction.dialogue import Dialogue, Token, Tokens, is_backchannel, text_of
from stenofarm.redaction.passage import word_set

Topic = Literal["name", "address", "birth_date", "email"]

_PERSON = (
    r"(?:customer|client|patient|caller|person|(?:account |card |policy )?holder|cardholder"
    r"|policyholder|passenger|guest|child|son|daughter|wife|husband|partner|mother|father|doctor"
    r"|contact|recipient|payee|applicant|tenant|owner|employee|member|next of kin)"
)
_THINGS = """brand company business company's product file user street road drug medication domain
    its good big household to you generic trade town city bank school hotel pet's project"""
_BEFORE_ADDRESS = (
    r"your|my|his|her|their|the|an|that|this|what|which|new|old|home|billing|shipping|delivery"
    r"|mailing|postal|street|current|full|previous|name and|name|line of|\w+'s"
)
_TOPICS: dict[Topic, re.Pattern[str]] = {
    "name": re.compile(
        "".join(rf"(?<!\b{word} )" for word in _THINGS.split())
        + rf"\b(?:(?:sur|fore)?name(?:s|'s)?|initials)\b(?! of (?!(?:\w+ )?{_PERSON}))"
        r"|\bwho(?:m|'s| is| am i| are we| do i| have i| i'm| i am| shall i say is)"
        r"(?: \w+){0,4}? (?:speaking|talking|calling|chatting|dealing|on the (?:line|phone))"
        r"(?: to| with)?\b"
        rf"|\bwho(?:'s| is) (?:this|the {_PERSON}|(?:the|this) \w+ (?:for|under))\b|\bwho you are\b"
        r"|\b(?:what|how) (?:\w+ ){1,5}(?:call|address) you\b|\b(?:are you|you're) called\b"
        r"|\b(?:identify|introduce) yourself\b|\byou go by\b|\band you are$"
    ),
    "address": re.compile(
        rf"(?:^|\b(?:{_BEFORE_ADDRESS}) )address(?:'s)?\b"
        r"|(?<!mail )(?<!ip )(?<!web )(?<!to )\baddress(?=$| (?:is|please|on|for)\b)"
        r"|\b(?:post(?:al)?[ -]?code|zip(?:[ -]?code)?|eircode)s?\b"
        r"|\b(?:house|flat|apartment|door|building) (?:number|name)\b|\bstreet name\b"
        r"|\b(?:what|which|your) (?:street|road)\b"
        r"|\bwhere(?:abouts)? (?:\w+ ){1,3}(?:live|reside|located)\b"
        r"|\bwhere (?:\w+ ){1,5}(?:deliver|ship|post|mail|sen[dt])(?:p?ed|p?ing)?\b"
    ),
    "birth_date": re.compile(
        r"\b(?:(?:date|day|year|month)s? of (?:\w+ )?birth|birth[ -]?(?:date|day|year|month)"
        r"|d[ .-]?o[ .-]?b"
        r"|(?<!where were you )(?<!where was he )(?<!where was she )born(?! (?:out|of|from)\b))"
        r"(?:'s)?\b"
    ),
    "email": re.compile(
        r"\be[ -]?mail address\b|\b(?:i|we) (?:get|have|take) an e[ -]?mail(?= for| please|$)"
        r"|(?<!\ban )(?<!\bby )\be[ -]?mail(?:'s)?\b(?! (?:you|me|it|us|them)\b)"
    ),
}
# Asks for the last topic once more, or for more of it.
_FOLLOW_UP = re.compile(
    r"\b(?:spel[lt]\w*|letters?|phonetic\w*|repeat|again|(?:once|one) more|pardon|slow(?:ly|er)"
    r"|(?:didn't|couldn't|can't) (?:\w+ )?(?:catch|get|hear|understand|make (?:that|it) out)"
    r"|missed (?:that|it|some)|broke up|breaking up|cut(?:ting)? out|dropped out|lost you"
    r"|speak up|louder|(?:bad|poor|terrible) line|crackl\w+|what did you say|one last time"
    r"|(?:what|how) (?:was|is) that (?:sorry|written)|what was that$"
    r"|the rest|(?:last|second) (?:part|bit|half)"
    r"|(?:not|isn't|doesn't) (?:\w+ )?(?:match|matching|coming up|finding)|^sorry$)\b"
)
_SPELL = re.compile(r"\b(?:spell(?:ing)?|spelt|spelled)\b(?! of)")
_PARTS: dict[Topic, re.Pattern[str]] = {
    "address": re.compile(r"\b(?:and|what|which) (?:is )?(?:the )?(?:town|city|state|county)\b"),
    "birth_date": re.compile(r"\b(?:(?:and|what|which) (?:the )?year|and the (?:month|day))\b"),
}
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
# A prompt without a verb, which a recogniser ends with a full stop: "And now the postcode."
_PROMPT = re.compile(
    r"(?:(?:and|so|now|okay|ok|right|alright|great|lovely|perfect|thanks|thank you|um|uh|just|then"
    r"|also|lastly|finally|next|first) )*"
    r"(?:(?:is |it's )?(?:the|a) )?(?:(?:first|last|full|home|line of(?: the)?) )*"
)
_QUESTION = re.compile(
    r"(?:(?:and|so|now|okay|ok|right|alright|great|thanks|thank you|um|uh) )*"
    r"(?:what|what's|which|when|where|how|who|why do|is (?:there|that|it|this)"
    r"|(?:can|could|may|would|will|do|did|have|are|were) (?:i|you|we)) \w\w"
)
_OTHER_TOPIC = re.compile(
    r"\b(?:what|what's|which|when|where|how|why|number|card|phone|digits|amount|reference|date)\b"
)
_MISHEARD_STARTS = word_set("and okay ok oh hello hi well so i am i'm is as just er uh")
_LEAD_IN = re.compile(
    r"(?:(?:yes|yeah|yep|no|sure|okay|ok|oh|so|well|right|alright|of course|certainly|sorry"
    r"|hi|hello|and|um|uh|er|erm|please|thanks|thank you|it's|its|it is|is|was|that's"
    r"|that is|this is|i'm|i am|i said|(?:that|it)(?: would| will|'d|'ll) be"
    r"|(?:would|should|will) be|just|as|under"
    r"|spel(?:t|led)|i live (?:at|in|on)|i was born(?: on| in)?"
    r"|(?:my|the|his|her) (?:\S+ ){0,3}?(?:(?:sur)?name|address|\w*code|birth\w*|e-?mail)(?:'s| is)"
    r") )*"
)
_LEAD_OUT = re.compile(r"(?: (?:please|thanks|thank you|speaking|here|sorry|i think|i believe))*$")
# A question stays open for this many seconds after the last thing that bore on it,
_OPEN_SECONDS = 60
# and for this many sentences about something else. After those, one without an answer still takes
# a reply that looks like a value.
_OPEN_SENTENCES = 3


@dataclass(frozen=True)
class Reply:
    """Words that may hold a value of the topic."""

    # Without "yes, it's" before them and "please" after.
    tokens: Tokens
    # They come where the answer is due, so they are taken for it unless they look like ordinary
    # talk. If not, they must look like a value.
    is_due: bool = False
    # They may begin with the value and go on to something else, as after "my postcode is".
    is_inline: bool = False
    # The bare words before them in their sentence, if it mentions the topic.
    lead_in: str = ""


def find_answers(
    dialogue: Dialogue, topic: Topic, pick: Callable[[Reply], Tokens]
) -> Iterator[Tokens]:
    """Yield the values that `pick` finds in the replies to each mention of the topic."""
    question: _Question | None = None
    for sentence in dialogue.sentences:
        text = text_of(sentence)
        if question and question.is_over(sentence):
            question = None
        mentions = {name: m for name, pattern in _TOPICS.items() if (m := pattern.search(text))}
        follow_up = None if mentions else _follow_up(dialogue, sentence, topic, bool(question))
        if cue := mentions.get(topic) or follow_up:
            cues = [cue] if follow_up else list(_TOPICS[topic].finditer(text))
            value = [token for reply in _around(sentence, text, cues) for token in pick(reply)]
            split = text.count(" ", 0, cues[-1].end()) + 1
            # "My postcode is", or "is, one moment", leaves the value for the next sentence.
            is_cut_off = _HOLD.search(text) or (
                split < len(sentence) and not _core(sentence[split:])
            )
            is_prompt = len(sentence) <= 4 or _is_prompt(text, mentions.values())
            asks = follow_up or _is_request(sentence, text) or is_prompt or is_cut_off
            if value or asks or not question:
                is_alone = len(mentions) == 1 or (
                    not mentions and (not question or question.is_alone)
                )
                is_due = bool(asks) and not value
                question = _Question(sentence[0].word.party, is_alone, is_due, is_waiting=is_due)
                question.renew(sentence)
            yield value
        elif question and not is_backchannel(sentence):
            changes_topic = bool(mentions) and _is_request(sentence, text)
            # "4 May 62, and do you need my postcode?" still answers.
            question.is_alone = question.is_alone and not mentions
            yield question.hear(sentence, text, pick)
            question = None if changes_topic else question


@dataclass
class _Question:
    asker: object
    # It asks for nothing else, unlike "Your name and postcode?".
    is_alone: bool
    # The next sentence is likely to be its answer.
    is_due: bool
    # It has had no answer yet, and the asker has not moved on.
    is_waiting: bool
    deadline: float = 0
    patience: int = 0

    def renew(self, sentence: Tokens) -> None:
        self.deadline, self.patience = sentence[-1].word.end + _OPEN_SECONDS, _OPEN_SENTENCES

    def is_over(self, sentence: Tokens) -> bool:
        is_late = sentence[0].word.start > self.deadline
        return is_late or (self.patience <= 0 and not self.is_waiting)

    def hear(self, sentence: Tokens, text: str, pick: Callable[[Reply], Tokens]) -> Tokens:
        """Return the value in a sentence that follows the question, and move on."""
        holds = list(_HOLD.finditer(text))
        is_hold = bool(holds)
        is_question = not is_hold and _is_question(sentence, text)
        is_due = self.is_due and not is_question
        core = _core(sentence)
        if is_hold and is_due:
            # The answer may follow in the same breath: "Let me see, it's 4 5 62."
            last = text.count(" ", 0, holds[-1].end())
            pause = next(token for token in sentence[last:] if token.ends_clause)
            rest = _core(sentence[sentence.index(pause) + 1 :])
            core, is_due = rest or core, bool(rest)
        is_whole = is_due and self.is_alone
        may_begin = self.is_due and not is_hold and not _QUESTION.match(text)
        if value := pick(Reply(core, is_whole, is_inline=may_begin and not is_whole)):
            self.renew(sentence)
            self.is_due = self.is_waiting = False
            return (
                _with_misheard_start(sentence, value) if is_due and value[0] is core[0] else value
            )
        if is_question:
            # The caller may ask "Which one?" before answering.
            is_clarifying = self.is_due and len(sentence) <= 3
            if sentence[0].word.party == self.asker and not is_clarifying:
                self.is_due = self.is_waiting = False
                self.patience = 0 if _OTHER_TOPIC.search(text) else self.patience - 1
        elif not is_hold:
            self.patience -= 1
            self.is_due &= self.patience > 0
        return ()


def _around(sentence: Tokens, text: str, cues: list[re.Match[str]]) -> Iterator[Reply]:
    """Yield the parts of a sentence before and after its cues, as in "Lee is my name"."""
    yield Reply(_core(sentence[: text.count(" ", 0, cues[0].start() + 1)]))
    for cue in cues:
        if rest := _core(sentence[text.count(" ", 0, cue.end()) + 1 :]):
            lead_in = text_of(sentence[: rest[0].index - sentence[0].index])
            yield Reply(rest, is_inline=True, lead_in=lead_in)


def _follow_up(
    dialogue: Dialogue, sentence: Tokens, topic: Topic, is_open: bool
) -> re.Match[str] | None:
    text = text_of(sentence)
    if is_open:
        part = _PARTS.get(topic)
        return _FOLLOW_UP.search(text) or (part.search(text) if part else None)
    # What is spelled without a question before it is most often a name.
    asks_to_spell = _SPELL.search(text) if topic == "name" else None
    return (
        None if not asks_to_spell or _is_other_topic_open(dialogue, sentence[0]) else asks_to_spell
    )


def _with_misheard_start(sentence: Tokens, value: Tokens) -> Tokens:
    """Add the words that open the answer's clause, if they may be its start: "and" for "Ann"."""
    start = end = sentence.index(value[0])
    while start and not sentence[start - 1].ends_clause:
        start -= 1
    opening = sentence[start:end]
    return [*opening, *value] if all(t.bare in _MISHEARD_STARTS for t in opening) else value


def is_ordinary_talk(tokens: Tokens, is_evidence: Callable[[Token], object]) -> bool:
    """Return whether too few of a reply's words look like a value for it all to be one."""
    words_for_each = 3 if len(tokens) <= 8 else 2
    return words_for_each * sum(bool(is_evidence(token)) for token in tokens) < len(tokens)


def _is_other_topic_open(dialogue: Dialogue, token: Token) -> bool:
    """Return whether "How do you spell that?" would be about something other than a name."""
    before = dialogue.before(token, 30)
    last = {name: m.end() for name, pattern in _TOPICS.items() for m in pattern.finditer(before)}
    return bool(last) and max(last, key=last.__getitem__) != "name"


def _is_request(sentence: Tokens, text: str) -> bool:
    return sentence[-1].word.text.endswith("?") or bool(_REQUEST.search(text))


def _is_prompt(text: str, mentions: Iterable[re.Match[str]]) -> bool:
    opening = _PROMPT.match(text)
    return any(opening and mention.start() <= opening.end() for mention in mentions)


def _is_question(sentence: Tokens, text: str) -> bool:
    """Return whether a sentence asks something. An answer may have a question mark too."""
    core = _core(sentence)
    is_mostly_common = 2 * sum(token.is_common for token in core) >= max(len(core), 2)
    return bool(_QUESTION.match(text)) or (sentence[-1].word.text[-1:] == "?" and is_mostly_common)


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
