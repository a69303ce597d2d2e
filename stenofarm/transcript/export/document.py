"""A transcript's JSON, written and read a segment at a time."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import ijson  # type: ignore[import-untyped]
import msgspec
from pydantic import BaseModel

from stenofarm.transcript.stitching.segments import Fields
from stenofarm.transcript.stitching.stitcher import Stitcher

BLOCK_BYTES = 2**16

_encode = msgspec.json.Encoder(enc_hook=BaseModel.model_dump).encode


@dataclass(frozen=True)
class RawJson:
    """A value or an array's item for `write_object` that is JSON already, in pieces."""

    pieces: Iterable[bytes]


def write_json(stitcher: Stitcher) -> Iterator[bytes]:
    """Stream a `Transcript` as JSON."""
    return _write_members(
        (name, RawJson(_write_string(value)) if name == "text" else value)
        for name, value in stitcher.fields()
    )


def write_object(fields: Mapping[str, object]) -> Iterator[bytes]:
    """Stream a JSON object. An iterator becomes an array; a function is called in its turn."""
    return _write_members(fields.items())


def read_segment_fields(blocks: Iterable[bytes]) -> Iterator[Fields]:
    """Parse the segments of a `Transcript`'s JSON, in any field order. Raise if it is truncated."""
    yield from ijson.items(json_source(blocks), "segments.item", use_float=True)


def json_source(blocks: Iterable[bytes]) -> Any:
    """Return a source for ijson in small blocks, as it parses all of a block at once."""
    return ijson.from_iter(
        block[start : start + BLOCK_BYTES]
        for block in blocks
        for start in range(0, len(block), BLOCK_BYTES)
    )


def in_blocks(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Gather small pieces, so that each costs no write of its own."""
    block = bytearray()
    for piece in pieces:
        block += piece
        if len(block) >= BLOCK_BYTES:
            yield bytes(block)
            block.clear()
    if block:
        yield bytes(block)


def _write_members(members: Iterable[tuple[str, object]]) -> Iterator[bytes]:
    for index, (name, given) in enumerate(members):
        yield b"%b%b:" % (b"," if index else b"{", _encode(name))
        value = given() if callable(given) else given
        if isinstance(value, RawJson):
            yield from value.pieces
        else:
            yield from _write_array(value) if isinstance(value, Iterator) else [_encode(value)]
    yield b"}"


def _write_string(pieces: Iterable[str]) -> Iterator[bytes]:
    yield b'"'
    yield from (_encode(piece)[1:-1] for piece in pieces)
    yield b'"'


def _write_array(items: Iterable[object]) -> Iterator[bytes]:
    yield b"["
    for index, item in enumerate(items):
        if isinstance(item, RawJson):
            yield b"," if index else b""
            yield from item.pieces
        else:
            yield b"," + _encode(item) if index else _encode(item)
    yield b"]"
