"""Writes the tables of options and error codes in docs/reference/api.md from their declarations."""

import os.path
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from stenofarm.errors import ERROR_CODES
from stenofarm.schemas.request import REQUEST_OPTIONS, JobRequest

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "api.md"
_GENERATED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def with_current_tables(page: str) -> str:
    tables = {"options": _option_rows, "errors": _error_rows}
    return _GENERATED.sub(lambda m: m[1] + "\n".join([*tables[m[2]](), m[3]]), page)


def _option_rows() -> Iterator[str]:
    yield from ("| Option | Value | Meaning |", "| --- | --- | --- |")
    schemas = JobRequest.model_json_schema()["properties"]
    for name, (field, option) in REQUEST_OPTIONS.items():
        title = f"`{name}`"
        if option.guide:
            title = f"[{title}]({os.path.relpath(option.guide, PAGE.parent.name)})"
        value = _describe_values(schemas[name].get("anyOf", [schemas[name]])[0])
        if field.default not in (None, "", [], {}):
            value += f"; by default `{str(field.default).lower()}`"
        yield f"| {title} | {value} | {field.description} |"


def _describe_values(schema: dict[str, Any]) -> str:
    if "enum" in schema:
        return ", ".join(f"`{each}`" for each in schema["enum"])
    if "maximum" in schema:
        return f"{schema['minimum']} to {schema['maximum']}"
    if "maxLength" in schema:
        return f"Text, up to {schema['maxLength']:,} characters"
    return {"array": "List", "string": "Text"}.get(schema["type"], schema["type"].title())


def _error_rows() -> Iterator[str]:
    yield from ("| Status | Codes |", "| --- | --- |")
    refusals = sorted((kind.status, code) for code, kind in ERROR_CODES.items() if kind.status)
    for status, group in groupby(refusals, key=lambda refusal: refusal[0]):
        codes = (f"**`{c}`**" if ERROR_CODES[c].retryable else f"`{c}`" for _, c in group)
        yield f"| {status} | {', '.join(codes)} |"


if __name__ == "__main__":
    PAGE.write_text(with_current_tables(PAGE.read_text()))
