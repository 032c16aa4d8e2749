"""What the scripts share: their flags, the graphshot command, and the report."""

from __future__ import annotations

import argparse
import json
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from workers import Failure

ROOT = Path(__file__).resolve().parent.parent

Tensors = dict[str, np.ndarray]
Row = dict[str, Any]


def command_path(text: str) -> str:
    if found := shutil.which(text):
        return found
    raise argparse.ArgumentTypeError(f"there is no command {text}; run `cargo build --release`")


def positive(text: str) -> int:
    if text.isdecimal() and int(text) > 0:
        return int(text)
    raise argparse.ArgumentTypeError(f"{text} is not a positive whole number")


def common_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    built = str(ROOT / "target/release/graphshot")
    add("--graphshot", type=command_path, default=built, metavar="PATH", help="the command")
    add("--flag", action="append", default=[], help="one more for the compiler: --flag=--no-opt")
    add("--work", type=Path, default=ROOT / "target/bench", metavar="DIR", help="kept for reuse")
    add("--json", type=Path, metavar="FILE", help="where the results also go")
    add("--limit", type=float, default=420, metavar="SECONDS", help="for building and checking")
    add("--device", choices=["cuda:0", "cpu"], default="cuda:0", help="cpu only checks outputs")
    return parser


def progress(message: str, start: float = time.monotonic()) -> None:
    sys.stderr.write(f"[{time.monotonic() - start:4.0f} s] {message}\n")


def load(path: Path) -> Tensors:
    with np.load(path) as archive:
        return dict(archive)


def save(path: Path, tensors: Tensors) -> None:
    """Writes an .npz file that is either whole or absent."""
    partial = path.with_suffix(".partial.npz")
    np.savez(partial, **tensors)  # type: ignore[arg-type]
    partial.replace(path)


def distances(found: Tensors, expected: Tensors) -> list[float]:
    """The relative norm of each output's difference. It is infinite for a NaN or a wrong shape."""

    def distance(name: str) -> float:
        if name not in found or found[name].shape != expected[name].shape:
            return np.inf
        exact = expected[name].astype(np.float64)
        ratio = np.linalg.norm(found[name] - exact) / np.linalg.norm(exact)
        return np.inf if np.isnan(ratio) else float(ratio)

    return [distance(name) for name in expected]


class Program:
    """One model in one precision, as the graphshot command runs it."""

    def __init__(self, args: argparse.Namespace, model: Path, precision: str | None) -> None:
        self.command, self.device, self.model = args.graphshot, args.device, model
        self.flags = [*(["--precision", precision] if precision else []), *args.flag]
        self.plan = model.with_suffix(f".{precision or 'own'}.shot")

    def call(self, deadline: float, *arguments: str | Path) -> str:
        try:
            done = subprocess.run(
                [self.command, *arguments],
                capture_output=True,
                text=True,
                check=False,
                timeout=max(0, deadline - time.monotonic()),
            )
        except subprocess.TimeoutExpired:
            raise Failure(f"graphshot {arguments[0]} ran out of time") from None
        if done.returncode:
            said = " ".join(done.stderr.split())[-600:]
            raise Failure(f"graphshot {arguments[0]} ended with status {done.returncode}: {said}")
        return done.stdout

    def compile(self, deadline: float) -> Row:
        """Writes the plan, and returns its sizes. The interpreter needs no plan."""
        if self.device == "cpu":
            return {}
        start = time.monotonic()
        self.call(deadline, "compile", self.model, "-o", self.plan, *self.flags)
        seconds = time.monotonic() - start
        facts = json.loads(self.call(deadline, "inspect", self.plan, "--json"))
        sizes = ("kernel_nodes", "arena_bytes", "peak_live_bytes", "weight_bytes")
        return {"build_s": seconds} | {key: facts[key] for key in sizes}

    def run(self, deadline: float, inputs: Path) -> Tensors:
        outputs = self.plan.with_suffix(".outputs.npz")
        source = [self.model, *self.flags] if self.device == "cpu" else [self.plan]
        files: list[str | Path] = ["--inputs", inputs, "--outputs", outputs]
        self.call(deadline, "run", *source, "--device", self.device, *files)
        results = load(outputs)
        outputs.unlink()
        return results

    def bench(self, *flags: str | Path) -> Row:
        timings = json.loads(self.call(time.monotonic() + 60, "bench", self.plan, "--json", *flags))
        keys = ("device", "gpu_us", "cold_us", "wall_p50_us", "wall_p99_us")
        return {key: timings[key] for key in keys}


class Report:
    """A table that is printed, and saved, a row at a time. A row's `problems` follow its cells."""

    def __init__(
        self, path: Path | None, columns: Sequence[tuple[str, str]], width: int = 18
    ) -> None:
        """A column is a row's key and its format. `width` is that of the first."""
        self.path, self.columns, self.width = path, columns, width
        self.rows: list[Row] = []
        self.lock = threading.Lock()

    def line(self, cells: list[str]) -> str:
        widths = [max(len(key), 7) for key, _ in self.columns]
        return "  ".join([cells[0].ljust(self.width), *map(str.rjust, cells[1:], widths[1:])])

    def add(self, row: Row) -> None:
        cells = [format(row[key], spec) if key in row else "-" for key, spec in self.columns]
        with self.lock:
            if not self.rows:
                print(self.line([key for key, _ in self.columns]))
            print(self.line(cells), *row["problems"], sep="\n    FAILED ", flush=True)
            self.rows.append(row)
            if self.path:
                self.path.write_text(json.dumps(self.rows, indent=1) + "\n")

    def finish(self) -> None:
        """Exits, with status 1 if any row has a problem."""
        failed = sum(bool(row["problems"]) for row in self.rows)
        print(f"{len(self.rows) - failed} of {len(self.rows)} passed")
        sys.exit(1 if failed else 0)
