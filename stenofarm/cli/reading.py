"""Reads a JSON transcript piece by piece, so that ten hours need little more memory than one."""

import codecs
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

BLOCK_BYTES = 64 * 2**10


def members(file: IO[bytes]) -> Iterator[tuple[str, Any]]:
    """Give an object's members by name. An array comes as its items, each under its name."""
    file.seek(0)
    text = _Text(file)
    text.take("{")
    while not text.take("}"):
        name = text.value()
        text.take(":")
        if text.take("["):
            while not text.take("]"):
                yield name, text.value()
                text.take(",")
        else:
            yield name, text.value()
        text.take(",")


class _Text:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._decode = codecs.getincrementaldecoder("utf-8")().decode
        self._parse = json.JSONDecoder().raw_decode
        self._ahead = ""

    def take(self, mark: str) -> bool:
        self._skip_space()
        found = self._ahead.startswith(mark)
        self._ahead = self._ahead.removeprefix(mark)
        return found

    def value(self) -> Any:
        self._skip_space()
        while True:
            with suppress(json.JSONDecodeError):
                value, end = self._parse(self._ahead)
                # The start of a number is a number too, so look for what ends it.
                if (rest := self._ahead[end:].lstrip()).startswith((",", ":", "]", "}")):
                    self._ahead = rest
                    return value
            self._read_more()

    def _skip_space(self) -> None:
        while not (ahead := self._ahead.lstrip()):
            self._read_more()
        self._ahead = ahead

    def _read_more(self) -> None:
        if not (block := self._file.read(max(BLOCK_BYTES, len(self._ahead)))):
            raise ValueError("The transcript is not whole JSON.")
        self._ahead += self._decode(block)
