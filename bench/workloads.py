"""The scoreboard's work in PyTorch: the zoo, networks of other kinds, and single operators."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

import generative
import models
from expected import SEEDS

CACHE_TOKENS = 2048
# One operator rounds only a few times, so it is held closer than a network.
OPERATOR_TOLERANCE = 2e-3


@dataclass
class Workload:
    network: nn.Module
    inputs: dict[str, Tensor]
    outputs: Sequence[str] = ("out",)
    # Inputs that stay on the GPU. The network returns their next values after its outputs.
    states: Sequence[str] = ()
    exporter: str = "dynamo"
    # If so, a job in f16 is exported in f16, as its inputs would come from other layers.
    has_half_inputs: bool = False
    tolerance: float = float("inf")

    def convert(self, dtype: torch.dtype) -> None:
        self.network.to(dtype)
        self.inputs |= {
            name: x.to(dtype) for name, x in self.inputs.items() if x.is_floating_point()
        }


class Call(nn.Module):
    """A function of some modules, and then of the inputs."""

    def __init__(self, function: Callable[..., Tensor], *parts: nn.Module) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*self.parts, *inputs)


def first_output(network: nn.Module) -> nn.Module:
    return Call(lambda inner, x: inner(x)[0], network)


def from_zoo(name: str, side: int, batch: int) -> Workload:
    spec = models.Spec(name, side, batch)
    inputs, outputs = models.sample(spec, SEEDS[0]), models.ZOO[name].outputs
    return Workload(models.build(spec), inputs, outputs, exporter="legacy")


def step(sizes: generative.Sizes, position: int, size: int) -> Workload:
    shape = (1, sizes.kv_heads, CACHE_TOKENS * size, sizes.head)
    cache = {f"past{index}": torch.randn(shape) for index in range(2 * sizes.layers)}
    inputs = {"ids": torch.randint(1000, (1, 1)), "position": torch.tensor([position * size])}
    network = generative.Decoder(sizes, CACHE_TOKENS * size)
    return Workload(network, inputs | cache, states=list(cache), has_half_inputs=True)


def prefill(sizes: generative.Sizes, size: int) -> Workload:
    tokens = CACHE_TOKENS * size
    inputs = {"ids": torch.randint(1000, (1, tokens)), "position": torch.arange(tokens)}
    return Workload(generative.Decoder(sizes, tokens), inputs)


def whisper_encoder(batch: int) -> Workload:
    from transformers import WhisperConfig, WhisperModel

    network = first_output(WhisperModel(WhisperConfig()).encoder)
    return Workload(network, {"x": torch.randn(batch, 80, 3000)})


def wav2vec2(size: int) -> Workload:
    from transformers import Wav2Vec2Config, Wav2Vec2Model

    network = first_output(Wav2Vec2Model(Wav2Vec2Config()))
    return Workload(network, {"x": torch.randn(1, 80_000 * size)})


def denoiser(size: int) -> Workload:
    inputs = {"image": torch.randn(2 * size, 320, 64, 64), "text": torch.randn(2 * size, 77, 768)}
    return Workload(generative.Denoiser(), inputs)


def upscaler(batch: int) -> Workload:
    network = nn.Sequential(nn.Conv2d(3, 64, 3, padding=1))
    for _ in range(16):
        network.extend([nn.Conv2d(64, 64, 3, padding=1), nn.PReLU(64)])
    network.extend([nn.Conv2d(64, 48, 3, padding=1), nn.PixelShuffle(4)])
    return Workload(network, {"image": torch.randn(batch, 3, 360, 640)})


def gnn(size: int) -> Workload:
    nodes, edges, width = 10_000 * size, 100_000 * size, 64

    def layers(a: nn.Module, b: nn.Module, x: Tensor, source: Tensor, target: Tensor) -> Tensor:
        for linear in (a, b):
            places = target[:, None].expand(-1, width)
            x = torch.zeros_like(x).scatter_add(0, places, linear(x)[source]).relu()
        return x

    ends = {name: torch.randint(nodes, (edges,)) for name in ("source", "target")}
    network = Call(layers, nn.Linear(width, width), nn.Linear(width, width))
    return Workload(network, {"x": torch.randn(nodes, width)} | ends)


def lstm(size: int) -> Workload:
    inputs = {"x": torch.randn(200 * size, 1, 80)}
    return Workload(first_output(nn.LSTM(80, 256, 2)), inputs, exporter="legacy")


def policy(batch: int) -> Workload:
    network = nn.Sequential()
    for inputs, outputs in itertools.pairwise([48, 512, 256, 128, 12]):
        network.extend([nn.Linear(inputs, outputs), nn.ELU()])
    return Workload(network[:-1], {"x": torch.randn(batch, 48)})


def along_a_line(function: Callable[[Tensor], Tensor], length: int, size: int) -> Workload:
    return Workload(Call(function), {"x": torch.randn(1, length * size)})


def operator(network: nn.Module, *shapes: Sequence[int]) -> Workload:
    inputs = {f"x{index}": torch.randn(shape) for index, shape in enumerate(shapes)}
    return Workload(network, inputs, has_half_inputs=True, tolerance=OPERATOR_TOLERANCE)


def attention(heads: int, tokens: int, width: int, batch: int, is_causal: bool = False) -> Workload:
    network = Call(partial(functional.scaled_dot_product_attention, is_causal=is_causal))
    return operator(network, *[(batch, heads, tokens, width)] * 3)


# Each is a function of the job's size.
BATCHED: dict[str, Callable[[int], Workload]] = {
    **{name: partial(from_zoo, name, entry.size) for name, entry in models.ZOO.items()},
    "bert512": partial(from_zoo, "bert", 512),
    "policy": policy,
}
WORKLOADS: dict[str, Callable[[int], Workload]] = BATCHED | {
    "llama1b_step": partial(step, generative.LLAMA_1B, 128),
    "smol_step": partial(step, generative.SMOL, 128),
    "smol_step_full": partial(step, generative.SMOL, 2000),
    "qwen_step": partial(step, generative.QWEN, 128),
    "smol_prefill": partial(prefill, generative.SMOL),
    "whisper_encoder": whisper_encoder,
    "wav2vec2": wav2vec2,
    "denoiser": denoiser,
    "upscaler": upscaler,
    "gnn": gnn,
    "lstm": lstm,
    "top_k": partial(along_a_line, lambda x: x.topk(300)[0], 672_000),
    "top_k_vocabulary": partial(along_a_line, lambda x: x.topk(50)[0], 151_936),
    "sort": partial(along_a_line, lambda x: x.sort()[0], 50_000),
    "cumsum": partial(along_a_line, lambda x: x.softmax(-1).cumsum(-1), 151_936),
    "attention": partial(attention, 16, 4096, 128),
    "causal": partial(attention, 16, 4096, 128, is_causal=True),
    "narrow_heads": partial(attention, 12, 4096, 64),
    "wide_heads": partial(attention, 8, 2048, 256),
    "product": lambda size: operator(Call(torch.matmul), (2048 * size, 2048), (2048, 2048)),
    "linear": lambda size: operator(nn.Linear(4096, 4096, bias=False), (4096 * size, 4096)),
}
