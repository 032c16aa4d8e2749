#!/usr/bin/env python3
"""Times memory-bound kernels against a device-to-device copy of as many bytes."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

import peers
from harness import Program, Report, Row, common_parser, distances, load, progress, save
from workers import CORES, Failure, isolated

TOLERANCES = {"f32": 1e-5, "f16": 2e-3}
COLUMNS = [
    ("kernel", ""),
    ("type", ""),
    ("rows", "d"),
    ("columns", "d"),
    ("error", ".1e"),
    ("kernel_nodes", "d"),
    ("gpu_us", ".1f"),
    ("copy_us", ".1f"),
    ("gb_per_s", ".0f"),
    ("of_copy", ".0%"),
]


@dataclass(frozen=True)
class Kernel:
    """A function of a matrix `x` and two vectors along its rows, in the IR and in PyTorch."""

    text: str
    exact: Callable[[Tensor, Tensor, Tensor], Tensor]


KERNELS = {
    "elementwise": Kernel(
        "silu(x * scale + shift) + 0.5 * relu(x)",
        lambda x, scale, shift: functional.silu(x * scale + shift) + 0.5 * x.relu(),
    ),
    "softmax": Kernel("softmax(x, axis = 1)", lambda x, scale, shift: x.softmax(1)),
    "layer_norm": Kernel(
        "layer_norm(x, scale, shift, axis = 1)",
        lambda x, scale, shift: functional.layer_norm(x, scale.shape, scale, shift),
    ),
}


@dataclass(frozen=True)
class Case:
    kernel: str
    dtype: str
    rows: int
    columns: int
    folder: Path

    def file(self, suffix: str) -> Path:
        return self.folder / f"{self.kernel}-{self.dtype}-{self.rows}x{self.columns}.{suffix}"

    @property
    def bytes(self) -> int:
        """Of the matrix, which is read once, and of the result, which is written once."""
        return self.rows * self.columns * peers.DTYPES[self.dtype].itemsize

    def write(self) -> None:
        """The program, its inputs and the right result."""
        kernel, vector = KERNELS[self.kernel], f"{self.dtype}[{self.columns}]"
        ports = f"x: {self.dtype}[{self.rows}, {self.columns}], scale: {vector}, shift: {vector}"
        self.file("gsir").write_text(f"graph main({ports}) -> (y) {{\n  y = {kernel.text}\n}}\n")
        torch.set_num_threads(2)
        torch.manual_seed(0)
        shapes = {"x": [self.rows, self.columns], "scale": [self.columns], "shift": [self.columns]}
        inputs = {name: torch.randn(s).to(peers.DTYPES[self.dtype]) for name, s in shapes.items()}
        save(self.file("inputs.npz"), {name: x.numpy() for name, x in inputs.items()})
        exact = kernel.exact(*(x.float() for x in inputs.values()))
        save(self.file("expected.npz"), {"y": exact.numpy()})


def copy_time(size: int) -> float:
    """The faster of the driver's copy and a copying kernel."""
    source = torch.randn(size // 4, device="cuda")
    target = torch.empty_like(source)
    copies = [lambda: target.copy_(source), lambda: torch.mul(source, 1.0, out=target)]
    return min(peers.replay_time(peers.captured(copy)[0]) for copy in copies)


def check(args: argparse.Namespace, case: Case, deadline: float) -> Row:
    row: Row = {"kernel": case.kernel, "type": case.dtype, "problems": []}
    row |= {"rows": case.rows, "columns": case.columns}
    try:
        isolated(deadline, case.write)
        program = Program(args, case.file("gsir"), None)
        row |= program.compile(deadline)
        outputs = program.run(deadline, case.file("inputs.npz"))
        [row["error"]] = distances(outputs, load(case.file("expected.npz")))
        if row["error"] > TOLERANCES[case.dtype]:
            raise Failure(f"its output is {row['error']:.1e} from PyTorch's")
    except Failure as failure:
        row["problems"].append(str(failure))
    for large in ("inputs.npz", "expected.npz"):
        case.file(large).unlink(missing_ok=True)
    progress(f"{case.file('gsir').stem}: {'failed' if row['problems'] else 'agrees with PyTorch'}")
    return row


def measure(args: argparse.Namespace, case: Case, row: Row) -> None:
    try:
        row |= Program(args, case.file("gsir"), None).bench()
    except Failure as failure:
        row["problems"].append(str(failure))
        return
    row["copy_us"] = copy_time(case.bytes)
    row["gb_per_s"] = 2 * case.bytes / row["gpu_us"] / 1000
    row["of_copy"] = row["copy_us"] / row["gpu_us"]


def main() -> None:
    parser = common_parser(__doc__)
    add = parser.add_argument
    add("--mib", type=int, default=256, help="the matrix's size; keep it well above the L2 cache's")
    add("--columns", nargs="+", type=int, default=[768, 4096], help="the lengths of its rows")
    add("--kernels", nargs="+", choices=KERNELS, default=list(KERNELS), help="which to time")
    add("--types", nargs="+", choices=TOLERANCES, default=list(TOLERANCES), help="of its elements")
    args = parser.parse_args()
    if min(args.mib, *args.columns) < 1:
        parser.error("--mib and --columns must be positive")
    if args.device != "cpu" and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU. Add --device cpu to check the outputs without one")
    folder = args.work / "bandwidth"
    folder.mkdir(parents=True, exist_ok=True)

    def rows(dtype: str, columns: int) -> int:
        return max(1, (args.mib << 20) // (columns * peers.DTYPES[dtype].itemsize))

    cases = [
        Case(kernel, dtype, rows(dtype, columns), columns, folder)
        for kernel in dict.fromkeys(args.kernels)
        for dtype in dict.fromkeys(args.types)
        for columns in dict.fromkeys(args.columns)
    ]
    report, deadline = Report(args.json, COLUMNS), time.monotonic() + args.limit
    with ThreadPoolExecutor(CORES) as pool:
        checked = list(pool.map(lambda case: check(args, case, deadline), cases))
    for case, row in zip(cases, checked):
        if args.device != "cpu" and not row["problems"]:
            measure(args, case, row)
        report.add(row)
    report.finish()


if __name__ == "__main__":
    main()
