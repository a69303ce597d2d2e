"""Draws the speeds that `benchmarks.farm --record` gathered, as ratios to faster-whisper's."""

import argparse
import json
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

OURS, PEER = "stenofarm", "faster-whisper"
COLOURS = {OURS: "#1f6feb", PEER: "#9aa4b2"}
WIDTH, TOP, LEFT, LONGEST_BAR, BAR, ROW = 760, 56, 190, 330, 18, 52


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("record", type=Path)
    parser.add_argument("svg", type=Path)
    options = parser.parse_args()
    runs = [json.loads(line) for line in options.record.read_bytes().splitlines()]
    if not (runs := [run for run in runs if PEER in run["speeds"]]):
        parser.error(f"{options.record} has no run beside {PEER}")
    options.svg.write_text("\n".join(draw(runs)) + "\n")


def draw(runs: Sequence[dict]) -> Iterator[str]:
    height = TOP + ROW * len(runs)
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">'
    )
    yield f'<rect width="{WIDTH}" height="{height}" fill="white"/>'
    title = f"Speed from submit to result, as a multiple of {PEER}'s"
    yield _text(16, 30, title, 'font-size="16" font-weight="bold"')
    scale = LONGEST_BAR / max(1, *(run["speeds"][OURS] / run["speeds"][PEER] for run in runs))
    for index, run in enumerate(runs):
        top = TOP + ROW * index
        yield _text(16, top + 14, run["model"], 'font-weight="bold"')
        yield _text(16, top + 14 + BAR, run["engine"], 'fill="#59636e"')
        for row, (name, colour) in enumerate(COLOURS.items()):
            speed, y = run["speeds"][name], top + row * BAR
            ratio = speed / run["speeds"][PEER]
            size = f'width="{ratio * scale:.0f}" height="{BAR - 2}"'
            yield f'<rect x="{LEFT}" y="{y}" {size} fill="{colour}"/>'
            label = f"{ratio:.1f} {name} ({speed:.1f}x real time)"
            yield _text(LEFT + ratio * scale + 6, y + 13, label)
    yield "</svg>"


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(text)}</text>'


if __name__ == "__main__":
    main()
