"""The zoo's transformers with their published weights, whose outliers random weights lack."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

import attention

GPT2 = "openai-community/gpt2"
CHECKPOINTS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "bert": "google-bert/bert-base-uncased",
    "vit": "google/vit-base-patch16-224",
    "detr": "facebook/detr-resnet-50",
    "gpt2_prefill": GPT2,
    "gpt2_step": GPT2,
}


def load(model: Any, checkpoint: str) -> nn.Module:
    """Replaces the `transformers` network inside one of the zoo's."""
    model.net = type(model.net).from_pretrained(checkpoint, dtype=torch.float32)
    return model.eval().requires_grad_(False)


def next_token(batch: int, length: int, seed: int) -> dict[str, Tensor]:
    """As `attention.next_token`, with the cache that the trained network itself would leave."""
    inputs = attention.next_token(batch, length, seed)
    ids = attention.tokens(batch, length, seed)["input_ids"].flip(1)[:, :-1]
    mask = inputs["attention_mask"][:, :-1]
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    _, *cache = load(attention.Gpt2(), GPT2)(ids, mask, positions)
    return inputs | {name: x.contiguous() for name, x in zip(attention.cache_names("past"), cache)}
