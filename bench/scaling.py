#!/usr/bin/env python3
"""Compares the cost of compiling 20,000 ops with that of 2,000, for graphs of several forms.

It stops before NVRTC, and needs no GPU. The times are processor seconds.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SIZES = (2_000, 20_000)
MOST_GROWTH = 15

# Each form is an input's type, the ops in a step, and the step, which turns {x} into {y}.
WEIGHT = "random(f32[32, 32], seed = {i})"
FORMS = {
    "elementwise": ("f32[64]", 2, "{y} = sin({x} + {i})"),
    "layers": ("f32[32, 32]", 3, "{y} = relu(matmul({x}, " + WEIGHT + ") + {x})"),
    "shared weight": ("f32[32, 32]", 2, "{y} = tanh(matmul({x}, x))"),
    "norms": ("f32[32, 32]", 2, "{y} = softmax(transpose({x}))"),
    "convolutions": (
        "f32[1, 8, 8, 8]",
        3,
        "{y} = relu(conv({x}, random(f32[8, 8, 3, 3], seed = {i}), pads = 1) * 2)",
    ),
    "branches": ("f32[32, 32]", 3, "{y} = {x} + tanh(matmul(x + {i}, " + WEIGHT + "))"),
    "siblings": ("f32[32, 32]", 3, "{y} = {x} * tanh(matmul(x, " + WEIGHT + "))"),
    "shuffles": ("f32[6, 35]", 2, "{y} = reshape(transpose({x}), [6, 35])"),
    "slices": ("f32[64]", 3, "{y} = pad(slice(sin({x}), [63], starts = [1]), 0, after = [1])"),
    "concatenations": ("f32[4]", 2, "{y} = concat({x}, x + {i}, axis = 0)"),
    "scans": ("f32[64]", 1, "{y} = cumsum({x}, axis = 0)"),
    "loops": (
        "f32[]",
        20,
        "{y} = {x} + 1  while {y} < {i} {{ {y} = {y}" + " * x + x" * 8 + " * 2 }}",
    ),
}


def program(form: str, ops: int) -> str:
    ty, each, step = FORMS[form]
    count = ops // each
    steps = (step.format(x=f"v{i}", y=f"v{i + 1}", i=i) for i in range(count))
    return "\n".join([f"graph g(x: {ty}) -> (v{count}) {{", "v0 = x", *steps, "}"])


def cost(graphshot: str, path: Path) -> tuple[float, float]:
    """Seconds, and the most megabytes in memory."""
    flags = ["--arch", "sm_90a", "--precision", "f16", "--emit", "graph"]
    process = subprocess.Popen([graphshot, "compile", path, *flags], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{path.stem} does not compile")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forms", nargs="*", default=FORMS, help=", ".join(FORMS))
    parser.add_argument("--graphshot", default="target/release/graphshot")
    arguments = parser.parse_args()
    worst = 0.0
    with tempfile.TemporaryDirectory() as folder:
        for form in arguments.forms:
            path, costs = Path(folder, f"{form}.gsir"), []
            for ops in SIZES:
                path.write_text(program(form, ops))
                costs.append(cost(arguments.graphshot, path))
            line = f"{form:15}"
            for small, large, unit in zip(*costs, ("s", "MB"), strict=True):
                line += f"{small:8.2f} to {large:7.2f} {unit}, {large / small:5.1f} times"
                worst = max(worst, large / small)
            print(line, flush=True)
    sys.exit(worst > MOST_GROWTH)


if __name__ == "__main__":
    main()
