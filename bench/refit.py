"""Measures kernels' candidates on a GPU, and fits the weights of the cost models to their times."""

from __future__ import annotations

import argparse
import json
import os
import re
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypedDict

import numpy as np
from scipy.optimize import nnls

from harness import Program, common_parser, positive, progress
from workers import Failure

# Rows, columns and depth. The first ten are bound by latency, and the others by throughput.
PRODUCTS = [
    (32, 768, 768),
    (128, 384, 384),
    (128, 384, 1536),
    (128, 2304, 768),
    (128, 768, 3072),
    (197, 3072, 768),
    (49, 2048, 512),
    (196, 256, 1024),
    (784, 512, 128),
    (3136, 64, 256),
    (4096, 768, 768),
    (2048, 3072, 768),
    (2048, 768, 3072),
    (25088, 128, 512),
    (50176, 256, 64),
]
# Images, their side, and the channels of a 3x3 convolution.
CONVOLUTIONS = [(1, 56, 64), (1, 28, 128), (1, 14, 256), (1, 7, 512), (16, 56, 64), (32, 28, 128)]
# Images, their side, and the channels of an inverted residual block, which becomes one kernel.
BLOCKS = [(1, 56, 24), (1, 28, 32), (1, 14, 64), (4, 112, 16), (8, 56, 24), (16, 28, 32)]
# Fusion weighs this model's times against separate kernels'. The others only rank the candidates
# of one problem, so whatever all of those take alike is left out of their fit.
ABSOLUTE = {"patch"}
# To double a weight costs the fit as much as to miss one time by this share. So weights that the
# measurements cannot tell apart keep their proportions.
STIFFNESS = 0.03


class Sample(TypedDict):
    """One candidate of one kernel. `terms` has each weight's count, and its present value."""

    node: int
    problem: str
    candidate: str
    terms: dict[str, tuple[float, float]]
    us: float


def program() -> str:
    """One graph with a kernel for each case. Its inputs are stored as activations are."""
    inputs: list[str] = []
    results: list[str] = []

    def weights(*shape: int) -> str:
        return f"random(f16{list(shape)}, seed = {len(inputs)}, scale = 0.03)"

    def image(count: int, side: int, channels: int) -> str:
        inputs.append(f"f16{[count, side, side, channels]}")
        return f"transpose(x{len(results)}, [0, 3, 1, 2])"

    for number, (rows, columns, depth) in enumerate(PRODUCTS):
        # An f32 operand is converted by the loader warps, where TMA would copy an f16 one.
        is_computed = number % 4 == 3
        inputs.append(f"{'f32' if is_computed else 'f16'}{[rows, depth]}")
        left = f"cast(x{number}, f16)" if is_computed else f"x{number}"
        biased = f"matmul({left}, {weights(depth, columns)}) + {weights(columns)}"
        results.append(f"{['relu', 'gelu', 'tanh'][number % 3]}({biased})")
    for count, side, channels in CONVOLUTIONS:
        x, filters = image(count, side, channels), weights(channels, channels, 3, 3)
        results.append(f"transpose(relu(conv({x}, {filters}, pads = [1, 1, 1, 1])), [0, 2, 3, 1])")
    for count, side, channels in BLOCKS:
        x, wide = image(count, side, channels), 6 * channels
        x = f"relu(conv({x}, {weights(wide, channels, 1, 1)}))"
        x = f"relu(conv({x}, {weights(wide, 1, 3, 3)}, pads = [1, 1, 1, 1], groups = {wide}))"
        results.append(f"transpose(conv({x}, {weights(channels, wide, 1, 1)}), [0, 2, 3, 1])")
    ports = ", ".join(f"x{number}: {ty}" for number, ty in enumerate(inputs))
    outputs = ", ".join(f"y{number}" for number in range(len(results)))
    body = "".join(f"  y{number} = {result}\n" for number, result in enumerate(results))
    return f"graph cases({ports}) -> ({outputs}) {{\n{body}}}\n"


def candidates(listing: str) -> tuple[list[list[Sample]], int]:
    """From `--emit costs`: the candidates of each kernel with a fitted model, and all the kernels."""
    kernels: list[list[Sample]] = []
    for line in listing.splitlines():
        if re.match(r" {0,3}\d+ ", line):
            kernels.append([])
        elif found := re.fullmatch(r" +problem (.*)", line):
            problem = found[1]
        elif found := re.fullmatch(r" +candidate (.*): estimate .*", line):
            node = len(kernels) - 1
            kernels[-1].append(
                Sample(node=node, problem=problem, candidate=found[1], terms={}, us=0)
            )
        elif found := re.fullmatch(r" +([\w.]+): (\S+) x (\S+)", line):
            kernels[-1][-1]["terms"][found[1]] = (float(found[2]), float(found[3]))
    return [kernel for kernel in kernels if kernel and kernel[0]["terms"]], len(kernels)


def measure(args: argparse.Namespace) -> list[Sample]:
    """Builds a plan for each of some ranks, with that candidate of every kernel, and profiles it."""
    folder, deadline = args.work / "refit", time.monotonic() + args.limit
    folder.mkdir(parents=True, exist_ok=True)
    source = folder / "cases.gsir"
    source.write_text(program())
    command = Program(args, source, "f16")
    # A small arena makes each kernel follow the one before it.
    compiling = ["compile", source, "--arch", "sm_90a", "--small-arena", *command.flags]
    kernels, count = candidates(command.call(deadline, *compiling, "--emit", "costs"))

    def build(turn: int) -> tuple[Path, list[Sample]]:
        chosen = [kernel[turn * len(kernel) // args.candidates] for kernel in kernels]
        choices = {sample["problem"]: sample["candidate"] for sample in chosen}
        lines = ["graphshot tuning 1", "arch = sm_90a", "precision = f16", "device = none"]
        tuning, plan = folder / f"{turn}.tuning", folder / f"{turn}.shot"
        tuning.write_text("\n".join([*lines, *map(" = ".join, choices.items()), ""]))
        command.call(deadline, *compiling, "--tuning", tuning, "-o", plan)
        return plan, chosen

    progress(f"compiling {args.candidates} candidates of {len(kernels)} kernels")
    with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 4)) as pool:
        plans = list(pool.map(build, range(args.candidates)))
    samples = []
    for plan, chosen in plans:
        progress(f"timing {plan.name}")
        report = command.call(deadline, "profile", plan, "--json", "--seconds", str(args.seconds))
        nodes = json.loads(report)["nodes"]
        if len(nodes) != count:
            raise Failure(f"{plan} has {len(nodes)} nodes, and its listing {count}")
        for sample in chosen:
            samples.append(sample.copy())
            samples[-1]["us"] = nodes[sample["node"]]["us"]
    return samples


class Fit:
    """The weights of one model, by non-negative least squares on the relative errors."""

    def __init__(self, samples: list[Sample], is_absolute: bool) -> None:
        old = {name: term[1] for sample in samples for name, term in sample["terms"].items()}
        self.old = dict(sorted(old.items()))
        counts = [[sample["terms"].get(name, (0, 0))[0] for name in self.old] for sample in samples]
        # Each column is a term's time, and each unknown the factor by which its weight changes.
        self.terms = np.array(counts) * list(self.old.values())
        self.times = np.array([sample["us"] for sample in samples])
        nodes = np.array([sample["node"] for sample in samples])
        self.kernels = [np.flatnonzero(nodes == node) for node in np.unique(nodes)]

        self.left, self.right = self.terms.copy(), self.times.copy()
        for rows in self.kernels:
            if not is_absolute:
                self.left[rows] -= self.left[rows].mean(axis=0)
                self.right[rows] -= self.right[rows].mean()
            self.left[rows] /= self.times[rows].mean()
            self.right[rows] /= self.times[rows].mean()
        springs = STIFFNESS * np.eye(len(old))
        self.factors = nnls(np.vstack([self.left, springs]), np.r_[self.right, springs.diagonal()])[
            0
        ]
        self.new = dict(zip(self.old, self.factors * list(self.old.values()), strict=True))

    def errors(self, factors: np.ndarray) -> tuple[float, float]:
        """The root mean square of the relative errors, and how much slower than the fastest
        candidate the one with the least estimate is, on average."""
        error = np.sqrt(np.mean((self.left @ factors - self.right) ** 2))
        estimates = self.terms @ factors
        chosen = [self.times[rows[estimates[rows].argmin()]] for rows in self.kernels]
        fastest = [self.times[rows].min() for rows in self.kernels]
        return float(error), float(np.mean(np.divide(chosen, fastest)) - 1)


def fit_all(samples: list[Sample]) -> dict[str, Fit]:
    """By the model, which is the first part of its weights' names."""
    models = defaultdict(list)
    # A kernel's time is a difference of two, which noise can make negative.
    for sample in (sample for sample in samples if sample["us"] > 0):
        models[next(iter(sample["terms"])).partition(".")[0]].append(sample)
    return {model: Fit(found, model in ABSOLUTE) for model, found in models.items()}


def print_fit(model: str, fit: Fit) -> None:
    print(f"\n{model}: {len(fit.times)} timings of {len(fit.kernels)} kernels")
    print(f"  {'weight':34} {'old':>9} {'new':>9}")
    for name, old in fit.old.items():
        print(f"  {name:34} {old:9.3g} {fit.new[name]:9.3g}")
    before, after = fit.errors(np.ones(len(fit.old))), fit.errors(fit.factors)
    for name, old, new in zip(["error", "loss against the fastest"], before, after, strict=True):
        print(f"  {name:34} {old:9.1%} {new:9.1%}")


def main() -> None:
    parser = common_parser(__doc__)
    add = parser.add_argument
    add("--candidates", type=positive, default=8, metavar="N", help="of each kernel, up to 32")
    add("--seconds", type=float, default=1, help="for timing each plan")
    add("--samples", type=Path, nargs="+", metavar="FILE", help="fit what --json wrote earlier")
    args = parser.parse_args()
    if args.samples:
        samples = [sample for file in args.samples for sample in json.loads(file.read_text())]
    elif args.device == "cpu":
        parser.error("measuring needs a GPU; --samples fits earlier measurements")
    else:
        try:
            samples = measure(args)
        except Failure as failure:
            raise SystemExit(f"refit: {failure}") from None
    if args.json:
        args.json.write_text(json.dumps(samples) + "\n")
    for model, fit in fit_all(samples).items():
        print_fit(model, fit)


if __name__ == "__main__":
    main()
