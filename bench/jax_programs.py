"""The programs of programs/, as one would write them in JAX. Each returns its outputs by name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

Outputs = dict[str, Array]
Carried = tuple[Array, ...]


def cholesky(jacobian: Array, b: Array) -> Outputs:
    lower = jnp.linalg.cholesky(jacobian @ jacobian.mT + jnp.eye(b.shape[1], dtype=b.dtype))
    y = solve_triangular(lower, b[:, :, None], lower=True)
    return {"x": solve_triangular(lower.mT, y, lower=False)[:, :, 0]}


def mppi(x0: Array, plan: Array, noise: Array, unroll: int = 1) -> Outputs:
    controls, dt = jnp.clip(plan[:, None] + 2 * noise, -10, 10), 0.02

    def step(carried: Carried, u: Array) -> tuple[Carried, None]:
        x, v, angle, w, cost = carried
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        push = (u + 0.05 * w * w * sin) / 1.1
        alpha = (9.81 * sin - cos * push) / (0.5 * (4 / 3 - 0.1 * cos * cos / 1.1))
        v = v + dt * (push - 0.05 * alpha * cos / 1.1)
        w = w + dt * alpha
        x, angle = x + dt * v, angle + dt * w
        cost = cost + x * x + 10 * (1 - jnp.cos(angle)) + 0.1 * v * v + 0.1 * w * w + 0.01 * u * u
        return (x, v, angle, w, cost), None

    zeros = jnp.zeros_like(noise[0])
    start = (*(jnp.broadcast_to(part, zeros.shape) for part in x0), zeros)
    cost = jax.lax.scan(step, start, controls, unroll=unroll)[0][-1]
    new_plan = jnp.sum(controls * jax.nn.softmax(-cost / 10), axis=1)
    return {"new_plan": new_plan, "best": jnp.min(cost, keepdims=True)}


def mppi_mlp(
    x0: Array, plan: Array, noise: Array, w1: Array, w2: Array, w3: Array, unroll: int = 1
) -> Outputs:
    controls, rollouts = jnp.clip(plan + 0.5 * noise, -2, 2), noise.shape[1]

    def step(carried: Carried, u: Array) -> tuple[Carried, None]:
        x, cost = carried
        hidden = jnp.tanh(jnp.tanh(jnp.concatenate([x, u], axis=1) @ w1 / 4) @ w2 / 8)
        x = x + 0.05 * (hidden @ w3) / 8
        return (
            x,
            cost + (x * x).sum(1, keepdims=True) + 0.01 * (u * u).sum(1, keepdims=True),
        ), None

    start = (jnp.broadcast_to(x0, (rollouts, len(x0))), jnp.zeros((rollouts, 1), x0.dtype))
    cost = jax.lax.scan(step, start, controls, unroll=unroll)[0][-1]
    new_plan = jnp.sum(controls * jax.nn.softmax(-cost / 10, axis=0), axis=1, keepdims=True)
    return {"new_plan": new_plan, "best": jnp.min(cost, keepdims=True)}


def nbody(p: Array, v: Array, m: Array) -> Outputs:
    apart = p[None, :, :] - p[:, None, :]
    squared = jnp.sum(apart * apart, axis=2, keepdims=True) + 0.01
    pull = jnp.abs(m)[None, :, None] / (squared * jnp.sqrt(squared))
    v_new = v + 0.001 * jnp.sum(apart * pull, axis=1)
    return {"p_new": p + 0.001 * v_new, "v_new": v_new}


def spectral(u: Array) -> Outputs:
    side = len(u)
    k = np.minimum(np.arange(side), side - np.arange(side)).astype(np.float32)
    decay = np.exp(-0.0001 * (k[:, None] ** 2 + k[None, : side // 2 + 1] ** 2))
    return {"out": jnp.fft.irfft2(jnp.fft.rfft2(u) * decay, s=u.shape)}


def voxel(px: Array, py: Array, w: Array) -> Outputs:
    column, row = (jnp.clip(p * 64 + 256, 0, 511).astype(jnp.int32) for p in (px, py))
    return {"grid": jnp.zeros(512 * 512, w.dtype).at[row * 512 + column].add(w)}


def wave2d(u0: Array, medium: Array, unroll: int = 1) -> Outputs:
    speed_squared = 0.4 * jax.nn.sigmoid(medium)

    def step(carried: Carried, _: None) -> tuple[Carried, None]:
        u, before = carried
        w = jnp.pad(u, 1)
        laplacian = w[:-2, 1:-1] + w[2:, 1:-1] + w[1:-1, :-2] + w[1:-1, 2:] - 4 * u
        return (2 * u - before + speed_squared * laplacian, u), None

    return {"u": jax.lax.scan(step, (u0, u0), None, length=200, unroll=unroll)[0][0]}


@dataclass(frozen=True)
class Twin:
    function: Callable[..., Outputs]
    # The program's `N`, at size 1.
    extent: int
    # From `N` to the shape of each input, in the function's order.
    shapes: Callable[[int], dict[str, list[int]]]
    # If so, the function takes `unroll`.
    has_loop: bool = False


MLP = {"w1": [16, 64], "w2": [64, 64], "w3": [64, 12]}
TWINS = {
    "cholesky": Twin(cholesky, 1024, lambda n: {"J": [n, 12, 12], "b": [n, 12]}),
    "mppi": Twin(mppi, 4096, lambda n: {"x0": [4], "plan": [40], "noise": [40, n]}, True),
    "mppi_mlp": Twin(
        mppi_mlp, 2048, lambda n: {"x0": [12], "plan": [30, 1, 4], "noise": [30, n, 4]} | MLP, True
    ),
    "nbody": Twin(nbody, 4096, lambda n: {"p": [n, 3], "v": [n, 3], "m": [n]}),
    "spectral": Twin(spectral, 512, lambda n: {"u": [n, n]}),
    "voxel": Twin(voxel, 120_000, lambda n: {"px": [n], "py": [n], "w": [n]}),
    "wave2d": Twin(wave2d, 512, lambda n: {"u0": [n, 512], "medium": [n, 512]}, True),
}
