"""The scoreboard's generative networks: a Llama-style decoder, and a diffusion model's layers."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Sizes:
    layers: int
    width: int
    heads: int
    kv_heads: int
    head: int
    hidden: int
    vocabulary: int


SMOL = Sizes(30, 576, 9, 3, 64, 1536, 49_152)
QWEN = Sizes(28, 1024, 16, 8, 128, 3072, 151_936)
LLAMA_1B = Sizes(16, 2048, 32, 8, 64, 8192, 128_256)


class DecoderLayer(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        width, heads = sizes.width, sizes.heads + 2 * sizes.kv_heads
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        self.qkv = nn.Linear(width, heads * sizes.head, bias=False)
        self.out = nn.Linear(sizes.heads * sizes.head, width, bias=False)
        self.gate = nn.Linear(width, sizes.hidden, bias=False)
        self.up = nn.Linear(width, sizes.hidden, bias=False)
        self.down = nn.Linear(sizes.hidden, width, bias=False)


class Decoder(nn.Module):
    """A step on a static cache, which follows the logits as outputs. With none, a causal prefill."""

    def __init__(self, sizes: Sizes, length: int) -> None:
        super().__init__()
        self.sizes, self.length, self.writes_in_place = sizes, length, False
        self.embed = nn.Embedding(sizes.vocabulary, sizes.width)
        self.embed.weight.data *= 0.05
        self.layers = nn.ModuleList(DecoderLayer(sizes) for _ in range(sizes.layers))
        self.norm = nn.RMSNorm(sizes.width, 1e-5)
        rates = 1e4 ** (-torch.arange(0, sizes.head, 2) / sizes.head)
        angles = torch.arange(length)[:, None] * rates
        self.register_buffer("cos", angles.cos().repeat(1, 2))
        self.register_buffer("sin", angles.sin().repeat(1, 2))

    def prepare_as_peer(self) -> None:
        """An export must return its new cache, but PyTorch need not copy it."""
        self.writes_in_place = True

    def forward(self, ids: Tensor, position: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        sizes, half = self.sizes, self.sizes.head // 2
        x, cos, sin, present = self.embed(ids), self.cos[position], self.sin[position], []
        mask = (torch.arange(self.length, device=ids.device) <= position[:, None])[None, None]
        put = torch.Tensor.index_copy_ if self.writes_in_place else torch.index_copy

        def rotated(y: Tensor) -> Tensor:
            return y * cos + torch.cat([-y[..., half:], y[..., :half]], -1) * sin

        for index, layer in enumerate(self.layers):
            heads = layer.qkv(layer.attention_norm(x)).view(1, ids.shape[1], -1, sizes.head)
            q, k, v = heads.transpose(1, 2).split([sizes.heads, sizes.kv_heads, sizes.kv_heads], 1)
            q, k = rotated(q), rotated(k)
            if past:
                k, v = (
                    put(past[2 * index], 2, position, k),
                    put(past[2 * index + 1], 2, position, v),
                )
                present += [k, v]
            attended = functional.scaled_dot_product_attention(
                q, k, v, mask if past else None, is_causal=not past, enable_gqa=True
            )
            x = x + layer.out(attended.transpose(1, 2).flatten(2))
            normed = layer.mlp_norm(x)
            x = x + layer.down(functional.silu(layer.gate(normed)) * layer.up(normed))
        logits = functional.linear(self.norm(x[:, -1]), self.embed.weight)
        return (logits,) if self.writes_in_place else (logits, *present)


def attend(*qkv: Tensor) -> Tensor:
    heads = (x.unflatten(-1, (8, -1)).transpose(1, 2) for x in qkv)
    return functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)


class DenoiserBlock(nn.Module):
    """Group norms, SiLU, convolutions, self- and cross-attention, and GEGLU."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.residual = nn.Sequential()
        for _ in range(2):
            convolution = nn.Conv2d(width, width, 3, padding=1)
            self.residual.extend([nn.GroupNorm(32, width), nn.SiLU(), convolution])
        self.norm = nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.q, self.kv = nn.Linear(width, width), nn.Linear(768, 2 * width)
        self.up, self.down = nn.Linear(width, 8 * width), nn.Linear(4 * width, width)

    def forward(self, image: Tensor, text: Tensor) -> Tensor:
        x = (image + self.residual(image)).flatten(2).transpose(1, 2)
        x = x + self.out(attend(*self.qkv(self.norm(x)).chunk(3, -1)))
        x = x + self.out(attend(self.q(self.norm(x)), *self.kv(text).chunk(2, -1)))
        value, gate = self.up(self.norm(x)).chunk(2, -1)
        return (x + self.down(value * functional.gelu(gate))).transpose(1, 2).reshape(image.shape)


class Denoiser(nn.Module):
    """Three blocks of a latent diffusion U-Net's first level."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(DenoiserBlock(320) for _ in range(3))

    def forward(self, image: Tensor, text: Tensor) -> Tensor:
        for block in self.blocks:
            image = block(image, text)
        return image
