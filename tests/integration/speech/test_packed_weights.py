"""The cache of quantised weights."""

import os
import shutil

import numpy as np

from stenofarm.speech.backend import ScoreRequest
from stenofarm.speech.backends.rust import RustBackend
from stenofarm.speech.runtimes.rust import packed_folder


def scores(backend):
    (clip,) = backend.open([np.sin(np.arange(16000, dtype=np.float32) / 10)])
    return backend.score([ScoreRequest(clip, [50258], range(50259, 50300))])[0].tolist()


def test_cached_weights_give_the_same_bits_also_once_they_are_erased(tiny_folder, tmp_path):
    expected = scores(RustBackend(tiny_folder))
    assert scores(RustBackend(tiny_folder, cache=tmp_path)) == expected
    assert any(packed_folder(tmp_path, tiny_folder).iterdir())
    second = RustBackend(tiny_folder, cache=tmp_path)
    shutil.rmtree(tmp_path)
    assert scores(second) == expected


def test_a_changed_checkpoint_replaces_its_own_folder_and_no_other(tmp_path):
    cache, one, other = (tmp_path / name for name in ("cache", "one", "other"))
    for checkpoint in (one, other):
        checkpoint.mkdir()
        (checkpoint / "model.safetensors").touch()
    before, others = packed_folder(cache, one), packed_folder(cache, other)
    (one / "README.md").touch()
    assert packed_folder(cache, one) == before
    os.utime(one / "model.safetensors", (0, 0))
    after = packed_folder(cache, one)
    assert [folder.exists() for folder in (before, after, others)] == [False, True, True]


def test_a_cache_that_cannot_be_written_is_done_without(tiny_folder, tmp_path):
    (tmp_path / "file").touch()
    assert scores(RustBackend(tiny_folder, cache=tmp_path / "file" / "cache"))
