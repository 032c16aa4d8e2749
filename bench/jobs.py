"""The scoreboard's jobs, by name, and what passes between it and the process that builds one."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

PROGRAMS = Path(__file__).with_name("programs")
PRECISIONS = ("f16", "bf16", "tf32", "f32", "f64")
TARGETS = {"portable": "sm_80", "sm_90": "sm_90"}
# These jobs are in f16, and so are their peers. Two quantize only the weights.
QUANTIZINGS = ("int4", "int8w", "int8", "fp8")
GRAMMAR = f"NAME[:SIZE][:{'|'.join(PRECISIONS + QUANTIZINGS)}][:tuned][:{'|'.join(TARGETS)}]"


@dataclass(frozen=True)
class Job:
    name: str
    # How many times the smallest one's work it is: for most models, the batch.
    size: int
    precision: str
    is_tuned: bool
    target: str | None
    # A model's name always shows its batch.
    is_batched: bool
    # A program is text IR in f32, beside JAX. The others are PyTorch's, and in f16 by default.
    is_program: bool
    quantizing: str | None = None

    @classmethod
    def parse(cls, text: str) -> Job:
        # A process that runs JAX imports this file, and must not load PyTorch's CUDA libraries.
        import workloads

        name, *words = text.split(":")
        programs = sorted(path.stem for path in PROGRAMS.glob("*.gsir"))
        if name not in (known := [*workloads.WORKLOADS, *programs]):
            raise argparse.ArgumentTypeError(f"no job is named {name}; try {', '.join(known)}")

        def take(choices: Any) -> Any:
            word = next((word for word in words if word in choices), None)
            if word:
                words.remove(word)
            return word

        size = take([word for word in words if word.isdecimal() and int(word) > 0])
        is_program, is_batched = name in programs, name in workloads.BATCHED
        quantizing = None if is_program else take(QUANTIZINGS)
        allowed = ["f32"] if is_program else ["f16"] if quantizing else PRECISIONS
        precision = take(allowed) or allowed[0]
        is_tuned, target = bool(take(["tuned"])), take(TARGETS)
        if words:
            note = ", and a program is always in f32" if is_program else ""
            raise argparse.ArgumentTypeError(f"{text} is not {GRAMMAR}{note}")
        count = int(size or 1)
        return cls(name, count, precision, is_tuned, target, is_batched, is_program, quantizing)

    @property
    def work(self) -> str:
        """The name of what its peer does, which graphshot's own options do not change."""
        return str(replace(self, is_tuned=False, target=None, quantizing=None))

    def __str__(self) -> str:
        words = [
            self.name,
            str(self.size) if self.is_batched or self.size > 1 else None,
            None if self.is_program or self.precision == "f16" else self.precision,
            self.quantizing,
            "tuned" if self.is_tuned else None,
            self.target,
        ]
        return ":".join(filter(None, words))


@dataclass(frozen=True)
class Order:
    """What a job's process is to build."""

    job: Job
    device: str
    # All jobs share this folder.
    work: Path
    times_peers: bool
    threads: int

    @property
    def folder(self) -> Path:
        return self.work / "scoreboard" / str(self.job).replace(":", "-")


@dataclass(frozen=True)
class Source:
    """A job as graphshot takes it. Its inputs and right outputs lie beside it, as `Expected` says."""

    model: Path
    flags: list[str] = field(default_factory=list)
    # The most error that it may have, if that is less than its precision's tolerance.
    tolerance: float = float("inf")
    # What graphshot alone may add to that, by quantizing activations.
    allowance: float = 0.0


def steps(order: Order) -> Iterator[Any]:
    """Yields the `Source`; then each peer's error, with the plainest first; then each one's time."""
    order.folder.mkdir(parents=True, exist_ok=True)
    if order.job.is_program:
        import jax_jobs

        return jax_jobs.steps(order)
    import torch_jobs

    return torch_jobs.steps(order)
