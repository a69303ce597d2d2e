"""Writes paragraphs as a Word document (Office Open XML, ECMA-376), a paragraph at a time.

python-docx holds a whole document in memory, and slows down as that grows.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from stenofarm.text.unicode import is_right_to_left
from stenofarm.transcript.export.paragraphs import Paragraph
from stenofarm.transcript.export.text import (
    XML_DECLARATION,
    clock_time,
    escape_xml,
    file_stem,
    plain_line,
)

_SCHEMAS = "http://schemas.openxmlformats.org"
_WORD = f'xmlns:w="{_SCHEMAS}/wordprocessingml/2006/main"'
_PACKAGE_RELATIONS = f"{_SCHEMAS}/package/2006/relationships"
_OFFICE_RELATIONS = f"{_SCHEMAS}/officeDocument/2006/relationships"
_PACKAGE_TYPE = "application/vnd.openxmlformats-package"
_WORD_TYPE = "application/vnd.openxmlformats-officedocument.wordprocessingml"

_FIXED_PARTS = {
    "[Content_Types].xml": f"""<Types xmlns="{_SCHEMAS}/package/2006/content-types">
<Default Extension="rels" ContentType="{_PACKAGE_TYPE}.relationships+xml"/>
<Default Extension="xml" ContentType="application/xml"/>
<Override PartName="/docProps/core.xml" ContentType="{_PACKAGE_TYPE}.core-properties+xml"/>
<Override PartName="/word/document.xml" ContentType="{_WORD_TYPE}.document.main+xml"/>
<Override PartName="/word/header.xml" ContentType="{_WORD_TYPE}.header+xml"/>
<Override PartName="/word/settings.xml" ContentType="{_WORD_TYPE}.settings+xml"/>
<Override PartName="/word/styles.xml" ContentType="{_WORD_TYPE}.styles+xml"/>
</Types>""",
    "_rels/.rels": f"""<Relationships xmlns="{_PACKAGE_RELATIONS}">
<Relationship Id="rId1" Type="{_OFFICE_RELATIONS}/officeDocument" Target="word/document.xml"/>
<Relationship Id="rId2" Type="{_PACKAGE_RELATIONS}/metadata/core-properties"
 Target="docProps/core.xml"/>
</Relationships>""",
    "word/_rels/document.xml.rels": f"""<Relationships xmlns="{_PACKAGE_RELATIONS}">
<Relationship Id="rId1" Type="{_OFFICE_RELATIONS}/header" Target="header.xml"/>
<Relationship Id="rId2" Type="{_OFFICE_RELATIONS}/settings" Target="settings.xml"/>
<Relationship Id="rId3" Type="{_OFFICE_RELATIONS}/styles" Target="styles.xml"/>
</Relationships>""",
    # Without this, Word opens the document in its compatibility mode.
    "word/settings.xml": f"""<w:settings {_WORD}><w:compat>
<w:compatSetting w:name="compatibilityMode" w:uri="http://schemas.microsoft.com/office/word"
 w:val="15"/>
</w:compat></w:settings>""",
    "word/styles.xml": f"""<w:styles {_WORD}>
<w:docDefaults><w:rPrDefault><w:rPr>
<w:rFonts w:ascii="Calibri" w:hAnsi="Calibri" w:eastAsia="Microsoft YaHei" w:cs="Arial"/>
<w:sz w:val="22"/><w:szCs w:val="22"/>
</w:rPr></w:rPrDefault></w:docDefaults>
<w:style w:type="paragraph" w:default="1" w:styleId="Normal"><w:name w:val="Normal"/><w:qFormat/>
<w:pPr><w:spacing w:after="200" w:line="276" w:lineRule="auto"/></w:pPr></w:style>
<w:style w:type="paragraph" w:customStyle="1" w:styleId="Speaker"><w:name w:val="Speaker"/>
<w:basedOn w:val="Normal"/><w:next w:val="Normal"/><w:qFormat/>
<w:pPr><w:keepNext/><w:spacing w:after="20"/></w:pPr><w:rPr><w:b/><w:bCs/></w:rPr></w:style>
<w:style w:type="paragraph" w:styleId="Header"><w:name w:val="header"/><w:basedOn w:val="Normal"/>
<w:pPr><w:tabs><w:tab w:val="right" w:pos="9026"/></w:tabs></w:pPr>
<w:rPr><w:color w:val="595959"/></w:rPr></w:style>
</w:styles>""",
}
_DOCUMENT_START = f'<w:document {_WORD} xmlns:r="{_OFFICE_RELATIONS}"><w:body>\n'
# A4, with margins of an inch. The unit is a twentieth of a point.
_DOCUMENT_END = """<w:sectPr><w:headerReference w:type="default" r:id="rId1"/>
<w:pgSz w:w="11906" w:h="16838"/>
<w:pgMar w:top="1440" w:right="1440" w:bottom="1440" w:left="1440" w:header="720" w:footer="720"
 w:gutter="0"/></w:sectPr></w:body></w:document>"""

# Each language draws the same Han characters differently, so each has a font of its own.
_EAST_ASIAN = {
    "ja": ("ja-JP", "Yu Gothic"),
    "ko": ("ko-KR", "Malgun Gothic"),
    "yue": ("zh-HK", "Microsoft JhengHei"),
    "zh": ("zh-CN", "Microsoft YaHei"),
}
# A letter for each bidirectional class that matters: left to right, right to left, and a mark.
_DIRECTIONS = {"L": "L", "R": "R", "AL": "R", "NSM": "M"}
_LEFTWARD_RUN, _RIGHTWARD_RUN = re.compile("R(?:[^L]*R)?M*"), re.compile("L(?:[^R]*L)?M*")


def write_docx(paragraphs: Iterable[Paragraph], name: str | None) -> Iterator[bytes]:
    """Stream a document in which each paragraph follows a line with its time and its speaker."""
    body = chain([_DOCUMENT_START], map(_timed_paragraph, paragraphs), [_DOCUMENT_END])
    parts = {path: [xml] for path, xml in (_FIXED_PARTS | _title_parts(file_stem(name))).items()}
    return _write_zip({**parts, "word/document.xml": body}.items())


def _title_parts(title: str) -> dict[str, str]:
    return {
        "docProps/core.xml": f"""<cp:coreProperties xmlns:dc="http://purl.org/dc/elements/1.1/"
 xmlns:cp="{_SCHEMAS}/package/2006/metadata/core-properties">
<dc:title>{escape_xml(title)}</dc:title></cp:coreProperties>""",
        "word/header.xml": f"""<w:hdr {_WORD}><w:p><w:pPr><w:pStyle w:val="Header"/></w:pPr>
{_runs(title, "und", False)}<w:r><w:tab/></w:r>
<w:fldSimple w:instr="PAGE"><w:r><w:t>1</w:t></w:r></w:fldSimple></w:p></w:hdr>""",
    }


def _timed_paragraph(paragraph: Paragraph) -> str:
    text, language = plain_line(paragraph.text), paragraph.language
    is_leftward = is_right_to_left(text)
    direction = "<w:bidi/>" * is_leftward
    heading = _run(clock_time(int(paragraph.start)), "und", False)
    if speaker := paragraph.speaker_name:
        heading += _runs(f"  {speaker}", language, is_leftward)
    return (
        f'<w:p><w:pPr><w:pStyle w:val="Speaker"/>{direction}</w:pPr>{heading}</w:p>'
        f"<w:p><w:pPr>{direction}</w:pPr>{_runs(text, language, is_leftward)}</w:p>\n"
    )


def _runs(text: str, language: str, is_leftward: bool) -> str:
    """Write text as runs of one direction each, as Word does not work that out for itself."""
    if text.isascii() and not is_leftward:
        return _run(text, language, False)
    directions = "".join([_DIRECTIONS.get(unicodedata.bidirectional(c), " ") for c in text])
    runs, at = [], 0
    for opposite in (_RIGHTWARD_RUN if is_leftward else _LEFTWARD_RUN).finditer(directions):
        runs.append(_run(text[at : opposite.start()], language, is_leftward))
        runs.append(_run(text[opposite.start() : opposite.end()], "und", not is_leftward))
        at = opposite.end()
    return "".join([*runs, _run(text[at:], language, is_leftward)])


def _run(text: str, language: str, is_leftward: bool) -> str:
    if not text:
        return ""
    properties = "<w:rtl/>" * is_leftward
    if language in _EAST_ASIAN:
        tag, font = _EAST_ASIAN[language]
        fonts = f'<w:rFonts w:hint="eastAsia" w:eastAsia="{font}"/>'
        properties = f'{fonts}{properties}<w:lang w:eastAsia="{tag}"/>'
    elif language != "und":
        properties += f'<w:lang w:{"bidi" if is_leftward else "val"}="{escape_xml(language)}"/>'
    content = f'<w:t xml:space="preserve">{escape_xml(text)}</w:t>'
    return f"<w:r><w:rPr>{properties}</w:rPr>{content}</w:r>"


class _Sink:
    """Collects what `ZipFile` writes. As it cannot seek, sizes follow each member's data."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, piece: bytes) -> int:
        self._pieces.append(piece)
        return len(piece)

    def flush(self) -> None:
        pass

    def close(self) -> None:
        pass

    def take(self) -> list[bytes]:
        pieces, self._pieces = self._pieces, []
        return pieces


def _write_zip(parts: Iterable[tuple[str, Iterable[str]]]) -> Iterator[bytes]:
    """Stream XML files as a ZIP archive. They have no date, so equal content gives equal bytes."""
    sink = _Sink()
    with ZipFile(sink, "w") as archive:
        for path, pieces in parts:
            member = ZipInfo(path)
            member.compress_type = ZIP_DEFLATED
            with archive.open(member, "w") as file:
                for piece in chain([XML_DECLARATION], pieces):
                    file.write(piece.encode())
                    yield from sink.take()
    yield from sink.take()
