"""The marks and characters of recognised Chinese and Japanese."""

import pytest

from tests.support.readings import texts_of, transcribed, words_of

SIMPLIFIED = "我 发 现 她 的 头 发 很 干 净, 后 来 就 去 里 面 吃 面."


def written(hypothesis, language="zh", **options):
    return transcribed(hypothesis, language, space="", **options)


@pytest.mark.parametrize(
    ("locale", "text"),
    [
        (None, "我发现她的头发很干净，后来就去里面吃面。"),
        ("zh-TW", "我發現她的頭髮很乾淨，後來就去裡面吃麵。"),
        ("zh-HK", "我發現她的頭髮很乾淨，後來就去裏面吃麪。"),
    ],
)
def test_characters_are_converted_by_phrase_and_keep_their_times(locale, text):
    transcript, plain = written(SIMPLIFIED, chinese_locale=locale), written(SIMPLIFIED)
    assert transcript.text == "".join(word.word for word in words_of(transcript)) == text
    assert [(w.start, w.end) for w in words_of(transcript)] == [
        (w.start, w.end) for w in words_of(plain)
    ]


def test_text_in_either_form_or_both_comes_out_in_one():
    assert written("不要 干擾 他们", chinese_locale="zh-TW").text == "不要干擾他們"
    assert written("不要 干擾 他们", chinese_locale="zh-CN").text == "不要干扰他们"
    assert written("不要 干擾 他们").text == "不要干擾他们"


def test_only_recognised_chinese_is_converted():
    asked = {"chinese_locale": "zh-TW"}
    assert written("学校 の 体育", "ja", **asked).text == "学校の体育"
    assert written("台积电 发 布", hotwords=("台積電",), **asked).text.startswith("台積電發")
    scripted = written("我 们 后 来 走 了 <3> 这 个 没 写", script="我们后来, 走了.", **asked)
    assert scripted.text == "我们后来, 走了."
    assert [speech.text for speech in scripted.unscripted] == ["這個沒寫"]


@pytest.mark.parametrize(
    ("language", "hypothesis", "text"),
    [
        ("zh", "好, _你 呢? _我 来! 注意: 一; 二.", "好，你呢？我来！注意：一；二。"),
        ("zh", "共 1,000 元, 涨 3.5%, 在 10:30 开 门", "共1,000元，涨3.5%，在10:30开门"),
        ("zh", "他 说 Hello, _world. _OK?", "他说Hello, world. OK?"),
        ("zh", "打 开 文件.txt 吧... 用 iPhone, 好 吗", "打开文件.txt吧...用iPhone，好吗"),
        ("zh", '他 说 "好", 北京 _(首都) 和 f(x)', '他说"好"，北京（首都）和f(x)'),
        ("ja", "はい, _そう です. 本当?", "はい、そうです。本当？"),
        ("en", "Say _你好, _please.", "Say 你好, please."),
    ],
)
def test_marks_are_full_width_beside_characters_only(language, hypothesis, text):
    assert written(hypothesis, language).text == text


@pytest.mark.parametrize(
    ("hypothesis", "sentences"),
    [
        (
            "这条 公路 全长 八十 公里 <0.3> 沿途 经过 三个 县城 <1> "
            "但是 到 现在 还 没有 完全 修好。",
            ["这条公路全长八十公里，沿途经过三个县城，但是到现在还没有完全修好。"],
        ),
        ("今天 下雨 <1.6> 我们 不去 了", ["今天下雨。", "我们不去了"]),
        ("今天 下雨 _我们 不去 了", ["今天下雨，我们不去了"]),
    ],
)
def test_unpunctuated_clauses_get_marks_at_their_pauses(hypothesis, sentences):
    assert texts_of(written(hypothesis)) == sentences
    assert written(hypothesis, punctuate=False).text.isalpha()


@pytest.mark.parametrize(
    "hypothesis",
    [
        "另 一种 办法 就是 <0.5> 针对 某些 行业 进行 补助。",
        "他 想 了 想， 觉得 这件 事情 <1> 并 不 简单。",
        "请 你们 明天 上午 拨打 我们 办公室 的 电话 一三八 <0.4> 零零 一三 <0.4> 找 老王 和 <0.4> "
        "小李 两位 同 <0.4> 事 商量 具体 <0.4> 的 安排 和 时间。",
    ],
)
def test_a_pause_inside_a_clause_gets_no_mark(hypothesis):
    assert written(hypothesis).text == "".join(
        word for word in hypothesis.split() if word[0] != "<"
    )
