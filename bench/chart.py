#!/usr/bin/env python3
"""Draws the README's chart, as SVG on standard output, from the JSON of `compare.py --tuned`."""

from __future__ import annotations

import argparse
import json
from html import escape
from pathlib import Path

WIDTH, LEFT, RIGHT, TOP = 720, 120, 150, 56
BAR, GAP = 15, 12
OURS, THEIRS = "#1f6feb", "#afb8c1"


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def bar(x: float, y: float, length: float, colour: str) -> str:
    return (
        f'<rect x="{x:.0f}" y="{y:.0f}" width="{length:.0f}" height="{BAR - 1}" fill="{colour}"/>'
    )


def chart(title: str, times: dict[str, tuple[float, float]]) -> str:
    """`times` has graphshot's microseconds and the peer's, by model."""
    scale = (WIDTH - LEFT - RIGHT) / max(max(pair) for pair in times.values())
    height = TOP + len(times) * (2 * BAR + GAP)
    size = f'viewBox="0 0 {WIDTH} {height}" width="{WIDTH}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(LEFT, 20, title, 'font-weight="bold" font-size="14"'),
    ]
    legend = [(0, OURS, "graphshot, tuned"), (150, THEIRS, "compiled PyTorch, in a CUDA graph")]
    for x, colour, name in legend:
        parts += [bar(LEFT + x, 30, BAR, colour), text(LEFT + x + BAR + 5, 41, name)]
    for place, (model, (ours, theirs)) in enumerate(times.items()):
        y = TOP + place * (2 * BAR + GAP)
        parts += [
            text(LEFT - 8, y + BAR + 4, model, 'text-anchor="end"'),
            bar(LEFT, y, ours * scale, OURS),
            text(LEFT + ours * scale + 5, y + 11, f"{ours:.0f} µs, {theirs / ours:.1f}× as fast"),
            bar(LEFT, y + BAR, theirs * scale, THEIRS),
            text(LEFT + theirs * scale + 5, y + BAR + 11, f"{theirs:.0f} µs"),
        ]
    return "\n".join([*parts, "</svg>"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="what `compare.py --json` wrote")
    parser.add_argument("models", nargs="+", metavar="MODEL=LABEL", help="the rows to draw")
    parser.add_argument("--title", required=True)
    args = parser.parse_args()
    rows = {row["model"]: row for row in json.loads(args.results.read_text())}
    times = {}
    for model, _, label in (given.partition("=") for given in args.models):
        row = rows.get(f"{model} tuned", {})
        if "speedup" not in row:
            parser.error(f"{args.results} has no tuned {model} with its peers")
        times[label or model] = (row["gpu_us"], row["gpu_us"] * row["speedup"])
    print(chart(args.title, times))


if __name__ == "__main__":
    main()
