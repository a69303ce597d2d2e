"""Logits filters as an operator would write and install them."""

from pathlib import Path

import numpy as np


def dictate(vocabulary, text):
    wanted = vocabulary.encode(text)

    def steer(tokens, logits):
        if len(tokens) < len(wanted):
            logits[wanted[len(tokens)]] = np.inf

    return steer


def fail(vocabulary, at=0):
    def steer(tokens, logits):
        if len(tokens) == at:
            raise RuntimeError(f"planted after {at} tokens")

    return steer


def nothing(vocabulary):
    """A factory that forgets to return its filter."""


def install(folder: Path) -> None:
    """Install them for any process that has `folder` on its path."""
    package = folder / "stenofarm_test_filters-0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: stenofarm-test-filters\nVersion: 0\n")
    names = ("dictate", "fail", "nothing", "missing")
    lines = [f"{name} = tests.support.filters:{name}" for name in names]
    (package / "entry_points.txt").write_text("\n".join(["[stenofarm.logits_filters]", *lines]))
