"""Reads exports with libraries that share no code with our writers."""

import csv
import io
import json
import re
import xml.etree.ElementTree as ElementTree
from fractions import Fraction
from typing import NamedTuple

import docx
import pysubs2
import ttconv.imsc.reader
import ttconv.model

_DIRECTION_MARKS = str.maketrans("", "", "\u202b\u202c")


class Entry(NamedTuple):
    """A cue, a row or a paragraph. Its times are seconds, and DOCX has no end."""

    start: Fraction | float
    end: Fraction | float | None
    speaker: str | None
    text: str


def read_export(content, format):
    if format in ("srt", "vtt", "ass"):
        return [
            Entry(
                Fraction(cue.start, 1000),
                Fraction(cue.end, 1000),
                cue.name or None,
                cue.plaintext.translate(_DIRECTION_MARKS),
            )
            for cue in pysubs2.SSAFile.from_string(content.decode(), format_=format)
        ]
    if format == "ttml":
        return [
            Entry(p.get_begin() or 0, p.get_end(), None, _ttml_text(p)) for p in ttml_cues(content)
        ]
    if format == "docx":
        lines = [paragraph.text for paragraph in docx.Document(io.BytesIO(content)).paragraphs]
        return list(map(_docx_entry, lines[::2], lines[1::2]))
    if format in ("csv", "words_csv"):
        rows = csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline=""), strict=True)
        return [
            Entry(float(row["start"]), float(row["end"]), row["speaker"] or None, row["text"])
            for row in rows
        ]
    if format == "podcast":
        return [
            Entry(each["startTime"], each["endTime"], each.get("speaker"), each["body"])
            for each in json.loads(content)["segments"]
        ]
    return [
        Entry(each["start"], each["end"], each["speaker"], each["text"])
        for each in json.loads(content)[format]
    ]


def ttml_cues(content):
    body = ttconv.imsc.reader.to_model(ElementTree.parse(io.BytesIO(content))).get_body()
    return [each for each in body.dfs_iterator() if isinstance(each, ttconv.model.P)]


def _ttml_text(cue):
    return "".join(
        "\n" if isinstance(each, ttconv.model.Br) else each.get_text()
        for each in cue.dfs_iterator()
        if isinstance(each, ttconv.model.Br | ttconv.model.Text)
    )


def _docx_entry(heading, text):
    *time, speaker = re.fullmatch(r"(\d+):(\d\d):(\d\d)(?:  (.+))?", heading).groups()
    hours, minutes, seconds = map(int, time)
    return Entry(hours * 3600 + minutes * 60 + seconds, None, speaker, text)
