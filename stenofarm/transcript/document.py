"""A transcript's JSON, written and read a segment at a time."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import ijson  # type: ignore[import-untyped]
import msgspec
from pydantic import BaseModel

from stenofarm.transcript.stitch import Stitching
from stenofarm.transcript.types import Segment

BLOCK_BYTES = 2**16

_json = msgspec.json.Encoder(enc_hook=BaseModel.model_dump).encode


@dataclass(frozen=True)
class Written:
    """A value for `write_object` that is JSON already, in pieces."""

    pieces: Iterable[bytes]


def write_json(stitching: Stitching) -> Iterator[bytes]:
    """Give a `Transcript` as JSON. What depends on all the segments comes after them."""
    yield b'{"duration":%b,"model":%b' % (_json(stitching.duration), _json(stitching.model))
    yield b',"segments":'
    yield from _array(stitching.segments)
    yield b',"text":"'
    yield from (_json(piece)[1:-1] for piece in stitching.text())
    yield b'","language":%b,"language_probability":%b' % tuple(map(_json, stitching.language()))
    yield b',"language_probabilities":%b' % _json(stitching.language_probabilities())
    yield b',"audio_track":%b' % _json(stitching.audio_track)
    for name, items in (
        (b"unspoken", stitching.unspoken()),
        (b"unscripted", stitching.unscripted()),
    ):
        if items is not None:
            yield b',"%b":' % name
            yield from _array(items)
    yield b',"gaps":'
    yield from _array(stitching.gaps())
    yield b',"warnings":%b}' % _json(stitching.warnings())


def write_object(fields: Mapping[str, object]) -> Iterator[bytes]:
    """An iterator becomes an array. A function is called in its turn, for the value."""
    for index, (name, given) in enumerate(fields.items()):
        yield b"%b%b:" % (b"," if index else b"{", _json(name))
        value = given() if callable(given) else given
        if isinstance(value, Written):
            yield from value.pieces
        else:
            yield from _array(value) if isinstance(value, Iterator) else [_json(value)]
    yield b"}"


def read_segments(blocks: Iterable[bytes]) -> Iterator[Segment]:
    """Take a `Transcript` as JSON with its fields in any order. Raise if it is cut short."""
    items = ijson.items(json_source(blocks), "segments.item", use_float=True)
    yield from map(Segment.model_validate, items)


def json_source(blocks: Iterable[bytes]) -> Any:
    """Give ijson the bytes in small blocks, as all that is in one gets parsed at once."""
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


def _array(items: Iterable[object]) -> Iterator[bytes]:
    yield b"["
    for index, item in enumerate(items):
        yield b"," + _json(item) if index else _json(item)
    yield b"]"
