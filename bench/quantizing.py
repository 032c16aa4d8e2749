"""How the scoreboard's quantized jobs are checked."""

from __future__ import annotations

import torch
from torch import Tensor, nn

# By a job's word: the value of `--weights`.
WEIGHTS = {"int4": "int4", "int8w": "int8"}
# The error that 8-bit activations may add. Random weights lose more than trained ones, and within
# this no layer is kept wide, so the time is that of a network which is all in 8 bits.
ALLOWANCE = 0.25


def rounded(blocks: Tensor, kind: str) -> Tensor:
    """Each row, on the grid that `--weights` gives it."""
    extreme = blocks.gather(1, blocks.abs().argmax(1, keepdim=True))
    scale = (extreme / -8 if kind == "int4" else extreme.abs() / 127).half().float()
    least, most = (-8, 7) if kind == "int4" else (-127, 127)
    return (blocks / scale).nan_to_num(0).round().clamp(least, most) * scale


def round_weights(network: nn.Module, kind: str) -> None:
    """Gives the network weights that quantizing keeps, so that it is held to f16's tolerance."""
    block = 32 if kind == "int4" else 64
    for weights in network.parameters():
        if weights.ndim > 2:
            weights.copy_(rounded(weights.flatten(1), "int8").view_as(weights))
        elif weights.ndim == 2:
            depth = weights.shape[1]
            for lines in torch.split(weights, 1024):
                padded = nn.functional.pad(lines, (0, -depth % block))
                lines.copy_(rounded(padded.reshape(-1, block), kind).view_as(padded)[:, :depth])
