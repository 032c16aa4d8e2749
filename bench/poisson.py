#!/usr/bin/env python3
"""Times conjugate gradients on a Poisson grid against JAX's jitted `while_loop`."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from solvers import Solve, common_parser, example, median_us, report

TOLERANCE = 1e-8


def laplacian(u: Any) -> Any:
    wide = jnp.pad(u, 1)
    return 4 * u - wide[:-2, 1:-1] - wide[2:, 1:-1] - wide[1:-1, :-2] - wide[1:-1, 2:]


@jax.jit
def conjugate_gradients(b: Any) -> tuple[Any, Any]:
    goal = TOLERANCE**2 * jnp.sum(b * b)

    def step(state: Any) -> Any:
        x, r, p, norm, steps = state
        q = laplacian(p)
        alpha = norm / jnp.sum(p * q)
        x, r = x + alpha * p, r - alpha * q
        later = jnp.sum(r * r)
        return x, r, r + later / norm * p, later, steps + 1

    start = (jnp.zeros_like(b), b, b, jnp.sum(b * b), 0)
    x, *_, steps = jax.lax.while_loop(lambda state: state[3] > goal, step, start)
    return x, steps


def compare(command: str, side: int, folder: Path) -> None:
    b = np.random.default_rng(0).standard_normal((side, side))
    inputs = {"b": b, "tolerance": np.float64(TOLERANCE)}
    own = Solve(
        command, folder / "cg.gsir", example("cg_poisson.gsir"), [f"--dim=N={side}"], inputs
    )
    figures = own.time()
    resident = jnp.asarray(b)
    x, steps = conjugate_gradients(resident)
    peer_us = median_us(lambda: conjugate_gradients(resident)[0].block_until_ready()) / int(steps)
    report(
        side=side,
        speedup=peer_us / figures["step_us"],
        jax_steps=int(steps),
        jax_step_us=peer_us,
        difference=float(np.abs(own.outputs["x"] - x).max() / np.abs(x).max()),
        **figures,
    )


def main() -> None:
    parser = common_parser(__doc__)
    parser.add_argument("sides", nargs="*", type=int, default=[256, 1024])
    arguments = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax.config.update("jax_enable_x64", True)
    with tempfile.TemporaryDirectory() as folder:
        for side in arguments.sides:
            compare(arguments.graphshot, side, Path(folder))


if __name__ == "__main__":
    main()
