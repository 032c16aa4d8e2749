"""The process of a job that is a program: its inputs, and its peer in JAX, whose outputs count as right."""

from __future__ import annotations

import functools
import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from expected import SEEDS, Expected
from harness import Tensors, save
from jax_programs import TWINS
from jobs import PROGRAMS, Order, Source
from workers import Failure

UNROLLED_STEPS = 40
ROUNDS, CALLS = 4, 30


def call_time(call: Callable[[], Any]) -> float:
    """Microseconds a call, by the host's clock over back-to-back calls: the best of the rounds."""

    def mean() -> float:
        start = time.perf_counter()
        jax.block_until_ready([call() for _ in range(CALLS)])
        return (time.perf_counter() - start) * 1e6 / CALLS

    return min(mean() for _ in range(ROUNDS))


def steps(order: Order) -> Iterator[Any]:
    # JAX would otherwise take most of the GPU's memory, and multiply in TF32.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax.config.update("jax_default_matmul_precision", "highest")
    if order.device == "cpu":
        jax.config.update("jax_platforms", "cpu")
    elif jax.default_backend() != "gpu":
        raise Failure("JAX sees no GPU. Add --device cpu to check the outputs without one")
    twin, random = TWINS[order.job.name], np.random.default_rng(0)
    extent = twin.extent * order.job.size
    shapes = twin.shapes(extent)
    inputs = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    resident = [jax.numpy.asarray(x) for x in inputs.values()]
    functions = {"jax": twin.function}
    if twin.has_loop and order.times_peers:
        functions["jax_unrolled"] = functools.partial(twin.function, unroll=UNROLLED_STEPS)
    calls = {peer: functools.partial(jax.jit(f), *resident) for peer, f in functions.items()}

    def outputs_of(peer: str) -> Tensors:
        return {name: np.asarray(y) for name, y in calls[peer]().items()}

    expected = Expected(Path(shutil.copy(PROGRAMS / f"{order.job.name}.gsir", order.folder)))
    save(expected.inputs(SEEDS[0]), inputs)
    save(expected.outputs(SEEDS[0]), outputs_of("jax"))
    yield Source(expected.model, [f"--dim=N={extent}"])
    yield {peer: expected.error(outputs_of(peer), SEEDS[0]) for peer in calls}
    yield {peer: call_time(call) for peer, call in calls.items()}
