"""What the benchmarks of whole solves share."""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
STAGES = ["prepare_us", "first_call_us", "wall_p50_us", "input_us", "output_us"]


def common_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--graphshot", default=ROOT / "target/release/graphshot", help="the command"
    )
    return parser


def graphshot(command: str, *arguments: object) -> str:
    done = subprocess.run(
        [command, *map(str, arguments)], capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return done.stdout


def example(name: str) -> str:
    return (ROOT / "examples" / name).read_text()


class Solve:
    """A program that has been compiled, and run twice."""

    def __init__(
        self, command: str, path: Path, source: str, flags: list[str], inputs: Any
    ) -> None:
        self.command = command
        self.plan, self.given = path.with_suffix(".shot"), path.with_suffix(".in.npz")
        path.write_text(source)
        np.savez(self.given, **inputs)
        start = time.perf_counter()
        graphshot(command, "compile", path, *flags, "-o", self.plan)
        self.compile_seconds = time.perf_counter() - start
        self.outputs, again = (self.run(path.with_suffix(".out.npz")) for _ in range(2))
        self.same_bits = all(self.outputs[k].tobytes() == again[k].tobytes() for k in again)

    def run(self, found: Path) -> dict[str, Any]:
        files = ["--inputs", self.given, "--outputs", found]
        graphshot(self.command, "run", self.plan, "--device", "cuda:0", *files)
        return dict(np.load(found))

    def time(self, count: str = "steps") -> dict[str, Any]:
        """`step_us` is by the host's clock, from launch to finish, as the peers are timed."""
        flags = ["--inputs", self.given, "--json", "--seconds", "0.2"]
        figures = json.loads(graphshot(self.command, "bench", self.plan, *flags))
        steps = int(self.outputs[count])
        return {
            "steps": steps,
            "step_us": figures["wall_p50_us"] / steps,
            "same_bits": self.same_bits,
            "compile_seconds": self.compile_seconds,
            "arena_bytes": figures["arena_bytes"],
        } | {stage: figures[stage] for stage in STAGES}


def median_us(work: Callable[[], object], rounds: int = 7) -> float:
    """`work` must wait for the GPU. Its first call is not timed."""
    work()
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def report(**figures: object) -> None:
    shown = {k: float(f"{v:.4g}") if isinstance(v, float) else v for k, v in figures.items()}
    print(json.dumps(shown), flush=True)
