"""Checks and times many plans in one process, since starting CUDA takes longer than most cases."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import graphshot
from cliff_cases import BASELINES, Case, all_cases
from harness import Row
from workers import Failure

TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 2e-3}
SAMPLES = 5
# A case gets no further sample once it has taken this long.
SAMPLING_SECONDS = 0.02
# About half a millisecond: long enough for the host to put a call in the queue.
SLEEP_CYCLES = 1_000_000


def error(found: Tensor, exact: Tensor) -> float:
    """The relative norm of the difference. For integers, the share that differ."""
    if found.shape != exact.shape:
        raise Failure(f"its output's shape is {list(found.shape)}, not {list(exact.shape)}")
    if not found.is_floating_point():
        return float((found != exact).double().mean())
    return float((found.double() - exact).norm() / exact.norm())


def replay_time(call: Callable[[], Any]) -> tuple[float, bool]:
    """The median microseconds of single calls, and whether a call waits for the GPU."""
    times: list[float] = []
    has_waited, deadline = True, time.monotonic() + SAMPLING_SECONDS
    while not times or (len(times) < SAMPLES and time.monotonic() < deadline):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        # It keeps the host's work before the launch out of the time.
        torch.cuda._sleep(SLEEP_CYCLES)
        start.record()
        call()
        end.record()
        has_waited &= start.query()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000)
    return statistics.median(times), has_waited


def measure(case: Case, file: Path, device: str, wait_us: float) -> Row:
    """`wait_us` is what it adds to a call's time that the call waits."""
    torch.manual_seed(0)
    inputs = {name: given.sample(device) for name, given in case.ports.items()}
    session = graphshot.compile(file, device="cpu") if device == "cpu" else graphshot.load(file)
    found = torch.as_tensor(session.run(None, inputs)[0])
    sizes = [x.nbytes for x in inputs.values()]
    sizes[0] = min(sizes[0], found.nbytes) if case.reads_part else sizes[0]
    row: Row = {"bytes": sum(sizes) + found.nbytes, "flops": case.flops}
    if device != "cpu":
        microseconds, has_waited = replay_time(lambda: session.run(None, inputs))
        row["gpu_us"] = microseconds - wait_us * has_waited
    widened = (x.double() if x.is_floating_point() else x for x in inputs.values())
    row["error"] = error(found, case.exact(*widened))
    limit = TOLERANCES.get(found.dtype, 0)
    if not row["error"] <= limit:
        row["problems"] = [f"its output is {row['error']:.1e} off; the limit is {limit:.1e}"]
    return row


def steps(files: dict[str, Path], elements: int, device: str) -> Iterator[Row]:
    """Yields once it is ready, and then each case's row. `files` also has the baselines.

    Any error ends the process, since it may have spoiled the GPU's context.
    """
    torch.set_num_threads(2)
    # Loading cuDNN's kernels would take longer than PyTorch's plain ones do.
    torch.backends.cudnn.enabled = False
    cases, wait_us = all_cases(elements), 0.0
    if device != "cpu":
        # The first two also load PyTorch's kernels.
        *_, plain, waiting = (measure(case, files[case.name], device, 0) for case in 2 * BASELINES)
        wait_us = max(0, waiting["gpu_us"] - plain["gpu_us"])
    yield {"wait_us": wait_us}
    for name, file in files.items():
        if name in cases:
            yield measure(cases[name], file, device, wait_us)
