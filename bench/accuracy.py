#!/usr/bin/env python3
"""Measures the error of f32 against f64, beside that of PyTorch with no tensor cores."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from functools import partial

import torch

import peers
from exporting import write_onnx
from harness import Program, Report, Row, Tensors, common_parser, distances, save
from workers import Failure
from workloads import WORKLOADS, Call, Workload

COLUMNS = [("case", ""), ("error", ".2e"), ("pytorch_error", ".2e"), ("ratio", ".2f")]
GREATEST_RATIO = 2


def product(side: int, depth: int, draw: Callable[..., torch.Tensor]) -> Workload:
    return Workload(Call(torch.matmul), {"a": draw(side, depth), "b": draw(depth, side)})


# On positive operands, every truncation of a sum leans the same way.
CASES: dict[str, Callable[[], Workload]] = {
    f"{sign}:{side}x{side}x{depth}": partial(product, side, depth, draw)
    for sign, draw in [("normal", torch.randn), ("positive", torch.rand)]
    for side, depth in [(2048, 64), (2048, 2048), (256, 16_384), (2048, 16_384)]
} | {name: partial(WORKLOADS[name], 1) for name in ("resnet50", "bert")}


def measure(args: argparse.Namespace, case: str) -> Row:
    torch.manual_seed(0)
    workload, deadline = CASES[case](), time.monotonic() + args.limit
    model = args.work / "accuracy" / case.replace(":", "-") / "model.onnx"
    write_onnx(workload.network.eval(), workload.inputs, workload.outputs, "legacy", model)
    save(
        inputs := model.with_name("inputs.npz"), {k: x.numpy() for k, x in workload.inputs.items()}
    )
    program = Program(args, model, None)
    program.compile(deadline)

    def by_pytorch(precision: str) -> Tensors:
        network = peers.placed(workload.network, precision, args.device)
        operands = peers.arguments(workload.inputs, precision, args.device)
        return peers.named(workload.outputs, network(*operands))

    results, exact = [program.run(deadline, inputs), by_pytorch("f32")], by_pytorch("f64")
    ours, theirs = (max(distances(outputs, exact)) for outputs in results)
    problems = [] if ours <= GREATEST_RATIO * theirs else ["its error is over twice PyTorch's"]
    return {"error": ours, "pytorch_error": theirs, "ratio": ours / theirs, "problems": problems}


def main() -> None:
    args = common_parser(__doc__).parse_args()
    report = Report(args.json, COLUMNS, width=26)
    torch.set_grad_enabled(False)
    for case in CASES:
        try:
            report.add({"case": case} | measure(args, case))
        except Failure as failure:
            report.add({"case": case, "problems": [str(failure)]})
    report.finish()


if __name__ == "__main__":
    main()
