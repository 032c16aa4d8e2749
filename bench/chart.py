"""The manual's charts, as SVG."""

from __future__ import annotations

import math
from html import escape

WIDTH, LEFT, RIGHT, TOP = 720, 120, 150, 56
BAR, GAP = 15, 12
OURS, THEIRS, LOSS = "#1f6feb", "#afb8c1", "#cf222e"
# The speedups at the ends of the axis. A bar stops there, and its label has the figure.
LEAST, MOST = 1 / 16, 8


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def bar(x: float, y: float, length: float, colour: str) -> str:
    return (
        f'<rect x="{x:.0f}" y="{y:.0f}" width="{length:.0f}" height="{BAR - 1}" fill="{colour}"/>'
    )


def picture(title: str, height: int, parts: list[str]) -> str:
    size = f'viewBox="0 0 {WIDTH} {height}" width="{WIDTH}"'
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(LEFT, 20, title, 'font-weight="bold" font-size="14"'),
    ]
    return "\n".join([*head, *parts, "</svg>\n"])


def latencies(title: str, times: dict[str, tuple[float, float]]) -> str:
    """`times` has graphshot's microseconds and the peer's, by model."""
    scale = (WIDTH - LEFT - RIGHT) / max(max(pair) for pair in times.values())
    parts = []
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
    return picture(title, TOP + len(times) * (2 * BAR + GAP), parts)


def speedups(title: str, by_job: dict[str, float]) -> str:
    """Bars on a logarithmic axis, from the best to the worst. A loss points left."""
    left, right, height = 200, WIDTH - 50, TOP + len(by_job) * BAR + GAP

    def place(speedup: float) -> float:
        share = math.log(min(max(speedup, LEAST), MOST) / LEAST) / math.log(MOST / LEAST)
        return left + share * (right - left)

    parts, even = [], place(1)
    for power in range(round(math.log2(LEAST)), round(math.log2(MOST)) + 1):
        x, label = place(2**power), f"{2**power}×" if power >= 0 else f"1/{2**-power}"
        parts += [
            f'<path d="M{x:.0f} {TOP - 6}V{height - GAP}" stroke="{THEIRS}" stroke-width="0.5"/>',
            text(x, TOP - 10, label, 'text-anchor="middle"'),
        ]
    for rank, (job, speedup) in enumerate(sorted(by_job.items(), key=lambda pair: -pair[1])):
        y, end = TOP + rank * BAR, place(speedup)
        parts += [
            text(left - 20, y + 11, job, 'text-anchor="end"'),
            bar(min(even, end), y, abs(end - even), OURS if speedup >= 1 else LOSS),
            text(max(even, end) + 5, y + 11, f"{speedup:.3g}×"),
        ]
    return picture(title, height, parts)
