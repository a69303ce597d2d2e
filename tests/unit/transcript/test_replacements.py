"""Spelling rules: how they are read, what they match, and the times of what they write."""

import random
import re
from itertools import pairwise

import pytest

from stenofarm.errors import FarmError
from stenofarm.options import JobOptions
from stenofarm.schemas.request import parse_request, refuse_conflicts
from stenofarm.text.replacements import MAX_PHRASES, Replacer, parse_rules
from stenofarm.timebase import to_samples
from stenofarm.transcript.masking import Mask, merge_masks
from stenofarm.transcript.stitching.stitcher import stitch
from tests.support.readings import result, said, span, stitched, words_of

RULES = [{"from": ["chivon"], "to": "Siobhan"}, {"from": ["k eights"], "to": "K8s"}]


def respelled(text, rules, language="en", **options):
    return stitched((span(0, 30), result(said(text), language)), replacements=rules, **options)


@pytest.mark.parametrize(
    "given",
    [
        RULES,
        [{"from": "chivon", "to": "Siobhan"}, "k eights=K8s"],
        {"chivon": "Siobhan", "k  eights": " K8s"},
        '{"chivon": "Siobhan", "k eights": "K8s"}',
        "\ufeff# Names\r\nchivon = Siobhan\r\n\r\nk eights => K8s\r\n",
        "chivon -> Siobhan\nk eights → K8s",
        'From,To,\nchivon,Siobhan,\n,,\n"k eights", K8s\n',
        "sep=;\nNew;Old;Note\nSiobhan;chivon;The host\nK8s;k eights\n",
        "chivon\tSiobhan\nk eights\tK8s",
    ],
)
def test_rules_are_read_as_people_write_them(given):
    options = parse_request({"replacements": given}).options()
    assert JobOptions.from_stored(options.model_dump()).replacements == RULES


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("Anna, Ben", "line 1, 'Anna, Ben', must have one '='"),
        ("a=b\n\nc=d,e=f", "line 3"),
        ("a,b\nc,d,e\n", "line 2, 'c,d,e', must have two cells"),
        ("um=", "no new spelling"),
        ("=x", "nothing to look for"),
        ("sql=SQL\nSql=sequel", "both 'SQL' and 'sequel'"),
        ('{"a": "b"', "not JSON"),
        ({"Siobhan": ["chivon"]}, "one new one"),
        ([{"from": [], "to": "b"}], "one or more old"),
        ([{"from": "a", "to": "b", "regex": True}], "each rule needs"),
        ({"a" * 201: "b"}, "within 200 characters"),
        ({str(n): "b" for n in range(MAX_PHRASES + 1)}, "at most"),
        (7, "old=new"),
    ],
)
def test_a_rule_that_cannot_be_applied_is_refused(given, cause):
    with pytest.raises(FarmError, match=f"^replacements: .*{re.escape(cause)}"):
        parse_request({"replacements": given})


def test_a_script_is_not_respelled():
    with pytest.raises(FarmError, match="leave out replacements"):
        refuse_conflicts(parse_request({"script": "Hello", "replacements": RULES}))


@pytest.mark.parametrize(
    ("text", "rules", "expected"),
    [
        ('"CHIVON," said Chivon’s son.', RULES, '"Siobhan," said Siobhan’s son.'),
        ("A cat, cats and a bobcat.", "cat=dog", "A dog, cats and a bobcat."),
        ("Won, or won't?", "won=one", "one, or won't?"),
        ("At AT&T at 10:30, 3.5 or 5.", "at=by\n5=five\n30=x", "by AT&T by 10:30, 3.5 or five."),
        ("Left, right.", "left=right\nright=left", "right, left."),
        ("New York City, new York", "new=N\nnew york=NY\nnew york city=NYC", "NYC, NY"),
        ("Apple pie, apple.", "apple=Pear\napple pie=Apple pie", "Apple pie, Pear."),
        ("K, eights.", RULES, "K, eights."),
        ("C++ and C.", {"c++": r"\1 $&"}, r"\1 $& and C."),
        ("ПРИВЕТ, ΟΔΟΣ, Işık!", "привет=a\nοδος=b\nışık=c", "a, b, c!"),
        ("Cafe\u0301 cafe", "café=bar", "bar cafe"),
        ("L'oreal", "oreal=Oréal", "L'Oréal"),
        ("राम रामू", "राम=Ram", "Ram रामू"),
        ("我|用派|森写|派森。", "派森=Python", "我用Python写Python。"),
    ],
)
def test_whole_words_are_replaced_whatever_their_case(text, rules, expected):
    transcript = respelled(text, rules)
    assert transcript.text == expected
    assert "".join(w.word for w in words_of(transcript)).replace(" ", "") == "".join(
        expected.split()
    )


def test_times_are_kept_joined_or_shared_out():
    rules = "ann lee=Anne Leigh\nk eights=K8s\ngonna=going to"
    words = words_of(respelled("Ann Lee (gonna) run k eights.", rules))
    assert [(w.word, w.start, w.end, w.estimated) for w in words] == [
        ("Anne", 0, 0.5, False),
        ("Leigh", 0.5, 1, False),
        ("(going", 1, 1.333, True),
        ("to)", 1.333, 1.5, True),
        ("run", 1.5, 2, False),
        ("K8s.", 2, 3, False),
    ]


def test_rules_see_the_text_that_the_job_would_give_and_write_as_given():
    options = {"itn": True, "punctuate": False}
    assert respelled("Formula twenty one, Chivon.", "formula 21=F-21!", **options).text == (
        "F-21! chivon"
    )


def test_rules_match_as_a_regular_expression_of_the_longest_first_does():
    chance = random.Random(0)

    def phrase(most):
        return " ".join(chance.choices(["a", "b", "ab", "ba"], k=chance.randint(1, most)))

    for _ in range(200):
        rules, text = {phrase(3): phrase(3) for _ in range(5)}, phrase(20)
        pattern = rf"\b({'|'.join(sorted(rules, key=len, reverse=True))})\b"
        transcript = respelled(text, rules)
        assert transcript.text == re.sub(pattern, lambda m, to=rules: to[m[0]], text)
        times = [time for w in words_of(transcript) for time in (w.start, w.end)]
        assert all(a <= b for a, b in pairwise(times))
        assert (times[0], times[-1]) == (0, len(text.split()) / 2)


def test_matches_that_share_a_word_are_one_change():
    replacer = Replacer(parse_rules("a b=x\nc d=y\ne=e"))
    assert list(replacer.changes([" e", " a", " b-c", " d."])) == [(1, 4, " x-y.")]


@pytest.mark.parametrize("style", ["label", "hash"])
def test_a_rule_changes_neither_a_masked_word_nor_its_label(style):
    rules = "[name]=Bob\n###=Bob\ncall bob=Bob Bob Bob Bob\nnow=today"
    transcript = stitch(
        [(span(0, 2), result(said("Call Bob now.")))],
        length=to_samples(2),
        damaged=[],
        model="m",
        options=JobOptions(replacements=rules, redact_text=style),
        masks=[Mask(to_samples(0.5), to_samples(1), None, "name")],
    )
    assert transcript.text == f"Call {'[NAME]' if style == 'label' else '###'} today."


def test_only_masks_that_overlap_on_one_channel_are_merged():
    apart = [Mask(12, 15, 0, "phone"), Mask(3, 4, 1, "name")]
    masks = [Mask(0, 9, 0, "name"), Mask(2, 5, 0, "email"), Mask(8, 12, 0, "name"), *apart]
    assert merge_masks(masks) == [Mask(0, 12, 0, "name"), *apart]
