"""Telling recordings from other files."""

from posixpath import splitext

from stenofarm.audio.file_types import MEDIA_SUFFIXES, SIDECAR_SUFFIXES
from stenofarm.transcript.export.format_table import FORMATS


def test_no_format_that_the_farm_writes_is_taken_for_a_recording():
    written = {splitext(f"talk{each.suffix}")[1] for each in FORMATS.values()}
    assert written <= SIDECAR_SUFFIXES - MEDIA_SUFFIXES
