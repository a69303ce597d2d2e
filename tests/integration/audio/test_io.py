"""Files whose reads fail or block, as in an object store."""

import io
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest

from stenofarm.audio.recording import Recording
from stenofarm.errors import FarmError
from stenofarm.timebase import to_samples
from tests.support import media

SUFFIXES = [".wav", ".flac", ".mp3", ".m4a", ".ogg", ".mkv", ".ts"]


class Flaky(io.BytesIO):
    """Fails one call, and works again afterwards, so that reading on would seem to succeed."""

    def __init__(self, data, failing_call=None, failure=None):
        super().__init__(data)
        self.calls = 0
        self.failing_call, self.failure = failing_call, failure

    def _count(self):
        self.calls += 1
        if self.calls == self.failing_call:
            raise self.failure

    def read(self, size=-1):
        self._count()
        return super().read(size)

    def seek(self, *position):
        self._count()
        return super().seek(*position)


def read_into(chunks, file, max_length=None):
    with Recording(file, max_length) as recording:
        for chunk in recording.chunks():
            chunks.append((chunk.span, chunk.samples.tobytes()))
    return chunks


def chunks_before_failure(data, call, failure, max_length=None):
    chunks, file = [], Flaky(data, call, failure)
    with pytest.raises(type(failure)) as raised:
        read_into(chunks, file, max_length)
    assert raised.value is failure
    assert file.calls == call
    return chunks


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failed_read_or_seek_comes_out_as_it_is_after_only_true_chunks(tmp_path, suffix, capfd):
    data = media.write_audio(tmp_path / f"a{suffix}", media.speech(5)).read_bytes()
    intact = Flaky(data)
    expected = read_into([], intact)
    for call in sorted({1, 2, 3, 4, *np.linspace(5, intact.calls, 5, dtype=int)}):
        chunks = chunks_before_failure(data, call, ConnectionError("the store is away"))
        assert chunks == expected[: len(chunks)]
        assert len(chunks) < len(expected)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "failure", [EOFError(), ValueError(), av.InvalidDataError(1, "bad"), KeyboardInterrupt()]
)
def test_no_kind_of_failure_is_taken_for_the_end_or_for_damage(tmp_path, failure):
    data = media.write_audio(tmp_path / "a.wav", media.speech()).read_bytes()
    intact = Flaky(data)
    read_into([], intact)
    for call in range(1, intact.calls + 1):
        assert chunks_before_failure(data, call, failure) == []


def test_a_failure_while_the_length_is_checked_comes_out_too(tmp_path):
    data = media.set_declared_duration(
        media.write_audio(tmp_path / "a.flac", media.speech()), 7200
    ).read_bytes()
    unchecked, checked = Flaky(data), Flaky(data)
    assert read_into([], unchecked) == read_into([], checked, to_samples(60))
    assert checked.calls > unchecked.calls
    for call in range(1, checked.calls + 1):
        assert chunks_before_failure(data, call, TimeoutError(), to_samples(60)) == []


@pytest.mark.parametrize("offset", [2**31, 2**32 - 1])
def test_an_index_that_points_outside_the_file_is_not_blamed_on_the_file_object(tmp_path, offset):
    class Strict(io.BytesIO):
        def seek(self, position, whence=0):
            assert 0 <= position <= len(data)
            return super().seek(position, whence)

    data = bytearray(media.write_audio(tmp_path / "a.m4a", media.speech()).read_bytes())
    struct.pack_into(">I", data, data.rindex(b"stco") + 12, offset)
    with pytest.raises(FarmError, match="audio track is empty"):
        Recording(Strict(data))


def test_a_read_that_waits_holds_up_no_other_recording(tmp_path):
    path = media.write_audio(tmp_path / "talk.flac", media.speech(8))
    is_open, is_waiting, may_go_on = threading.Event(), threading.Event(), threading.Event()

    class Slow(io.BytesIO):
        def read(self, size=-1):
            if is_open.is_set():
                is_waiting.set()
                may_go_on.wait()
            return super().read(size)

    def spans(source):
        with Recording(source) as recording:
            is_open.set()
            return [chunk.span for chunk in recording.chunks()]

    with ThreadPoolExecutor(2) as pool:
        slow = pool.submit(spans, Slow(path.read_bytes()))
        try:
            assert is_waiting.wait(60)
            quick = pool.submit(spans, path).result(60)
        finally:
            may_go_on.set()
        assert slow.result() == quick
