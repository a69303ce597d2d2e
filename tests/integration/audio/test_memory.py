"""Memory does not grow with a recording's length."""

import tracemalloc

import numpy as np
import pytest

from stenofarm.audio.recording import ReadingOptions, Recording
from stenofarm.timebase import to_samples, to_seconds
from tests.support import media
from tests.support.audio_files import OTHER, SPEECH, encoded, placed


def test_long_silence_is_skipped_in_constant_memory_with_progress(tmp_path):
    original = media.join(media.speech(), media.silence(900), media.speech())
    path = media.write_audio(tmp_path / "a.flac", original)
    progress = []
    tracemalloc.start()
    with Recording(path) as recording:
        spans = [chunk.span for chunk in recording.chunks(progress.append)]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [round(to_seconds(span.length)) for span in spans] == pytest.approx([9, 9], abs=1)
    assert peak < original.nbytes / 3
    assert progress[-1] == len(original)
    assert max(np.diff(progress)) <= to_samples(5)


def test_chunks_come_in_order_of_start_in_constant_memory(tmp_path):
    """One channel is silent for long, which must not hold the other's chunks back."""
    talker = np.tile(placed(SPEECH, 0, 40), 15)
    listener = placed(OTHER, 15, 600) + placed(OTHER, 575, 600)
    (tmp_path / "call").write_bytes(encoded([talker, listener]))
    places = []
    tracemalloc.start()
    with Recording(tmp_path / "call", None, ReadingOptions(separate_channels=True)) as recording:
        for chunk in recording.chunks():
            places.append((chunk.span.start, chunk.channel))
            assert recording.length - chunk.span.start < to_samples(100)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert places == sorted(places)
    assert [channel for _, channel in places] == [0, 1, *[0] * 14, 1]
    assert peak < talker.nbytes
