#!/usr/bin/env python3
"""Times single large operators in f16 against PyTorch's: long attention, and a square product."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

import peers
from harness import Program, Report, Row, common_parser, distances, save
from workers import Failure

TOLERANCE = 2e-3
COLUMNS = [
    ("operator", ""),
    ("error", ".1e"),
    ("kernel_nodes", "d"),
    ("arena_bytes", "d"),
    ("gpu_us", ".1f"),
    ("torch_us", ".1f"),
    ("of_torch", ".2f"),
]


@dataclass(frozen=True)
class Operator:
    """`text` computes `y` from the inputs, and from the weights by their names."""

    name: str
    inputs: dict[str, list[int]]
    weights: dict[str, list[int]]
    text: str
    function: Callable[..., Tensor]


def attention(heads: int, tokens: int, width: int) -> Operator:
    return Operator(
        f"attention-{heads}x{tokens}x{width}",
        {name: [1, heads, tokens, width] for name in "qkv"},
        {},
        f"matmul(softmax(matmul(q, transpose(k, [0, 1, 3, 2])) * {width**-0.5}), v)",
        functional.scaled_dot_product_attention,
    )


def product(side: int) -> Operator:
    square = [side, side]
    return Operator(
        f"product-{side}", {"x": square}, {"w": square}, 'matmul(x, weight("w"))', torch.mm
    )


def measure(args: argparse.Namespace, operator: Operator) -> Row:
    stem, deadline = args.work / "operators" / operator.name, time.monotonic() + args.limit
    stem.parent.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    shapes = operator.inputs | operator.weights
    tensors = {name: torch.randn(shape, device="cuda").half() for name, shape in shapes.items()}
    for suffix, names in [(".inputs.npz", operator.inputs), (".weights.npz", operator.weights)]:
        save(stem.with_suffix(suffix), {name: tensors[name].cpu().numpy() for name in names})
    ports = ", ".join(f"{name}: f16{shape}" for name, shape in operator.inputs.items())
    weights = f'weights "{stem.name}.weights.npz"\n' if operator.weights else ""
    source = stem.with_suffix(".gsir")
    source.write_text(f"{weights}graph main({ports}) -> (y) {{\n  y = {operator.text}\n}}\n")

    row: Row = {"operator": operator.name, "problems": []}
    try:
        program = Program(args, source, None)
        row |= program.compile(deadline)
        exact = operator.function(*(tensor.float() for tensor in tensors.values()))
        outputs = program.run(deadline, stem.with_suffix(".inputs.npz"))
        [row["error"]] = distances(outputs, {"y": exact.cpu().numpy()})
        if row["error"] > TOLERANCE:
            raise Failure(f"its output is {row['error']:.1e} from PyTorch's")
        row |= program.bench()
    except Failure as failure:
        return row | {"problems": [str(failure)]}
    graph, _ = peers.captured(lambda: operator.function(*tensors.values()))
    row["torch_us"] = peers.replay_time(graph)
    return row | {"of_torch": row["gpu_us"] / row["torch_us"]}


def main() -> None:
    parser = common_parser(__doc__)
    args = parser.parse_args()
    if args.device == "cpu" or not torch.cuda.is_available():
        parser.error("these are too large for the interpreter, and need a GPU")
    report = Report(args.json, COLUMNS)
    for operator in [attention(12, 4096, 64), attention(16, 4096, 128), product(4096)]:
        report.add(measure(args, operator))
    report.finish()


if __name__ == "__main__":
    main()
