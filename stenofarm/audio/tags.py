"""Tags, which programs put before, between and after audio without telling the container."""

MARKS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICS")
_ID3_HEADER = 10


def id3_length(data: bytes) -> int:
    """Give the bytes of the ID3v2 tag that `data` starts with, or zero."""
    if not data.startswith(b"ID3"):
        return 0
    digits = reversed(data[6:_ID3_HEADER])
    return _ID3_HEADER + sum((digit & 0x7F) << (7 * place) for place, digit in enumerate(digits))
