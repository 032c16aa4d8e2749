"""The zoo's transformers, as functions of plain tensors, and their inputs. Masks are padded.

`transformers` takes seconds to import, so it is imported only where a network is made.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

import vision

GPT2_LAYERS, GPT2_HEADS, GPT2_HEAD_SIZE = 12, 12, 64
# Both tokenizers have at least this many tokens.
VOCABULARY = 30_000


def cache_names(prefix: str) -> list[str]:
    return [f"{prefix}_{part}_{layer}" for layer in range(GPT2_LAYERS) for part in ("key", "value")]


def tokens(batch: int, length: int, seed: int) -> dict[str, Tensor]:
    """Sentences that fill half to seven eighths of the length."""
    generator = torch.Generator().manual_seed(seed)
    ids = torch.randint(1, VOCABULARY, (batch, length), generator=generator)
    used = length * (0.5 + 0.375 * torch.rand(batch, 1, generator=generator))
    mask = (torch.arange(length) < used).long()
    return {"input_ids": ids * mask, "attention_mask": mask}


def sentence_pairs(batch: int, length: int, seed: int) -> dict[str, Tensor]:
    inputs = tokens(batch, length, seed)
    is_second = torch.arange(length) >= length // 3
    return inputs | {"token_type_ids": inputs["attention_mask"] * is_second}


def padded_images(batch: int, size: int, seed: int) -> dict[str, Tensor]:
    mask = torch.ones(batch, size, size, dtype=torch.int64)
    mask[:, :, size * (5 + seed % 2) // 8 :] = 0
    return {"image": vision.images(batch, size, seed) * mask[:, None], "pixel_mask": mask}


def next_token(batch: int, length: int, seed: int) -> dict[str, Tensor]:
    """One token, and a cache of the others, which is padded at its start."""
    sentences, generator = tokens(batch, length, seed), torch.Generator().manual_seed(seed)
    mask = sentences["attention_mask"].flip(1)
    shape = (batch, GPT2_HEADS, length - 1, GPT2_HEAD_SIZE)
    return {
        "input_ids": sentences["input_ids"][:, :1].contiguous(),
        "attention_mask": mask,
        "position_ids": mask.sum(1, keepdim=True) - 1,
    } | {name: torch.randn(shape, generator=generator) for name in cache_names("past")}


class Bert(nn.Module):
    def __init__(self, width: int = 768, layers: int = 12) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        config = BertConfig(
            hidden_size=width, intermediate_size=4 * width, num_hidden_layers=layers
        )
        self.net = BertModel(config, add_pooling_layer=False)

    def forward(self, ids: Tensor, mask: Tensor, types: Tensor) -> Tensor:
        return self.net(ids, attention_mask=mask, token_type_ids=types).last_hidden_state


class Vit(nn.Module):
    """ViT-B/16. Its position embeddings are for 224 by 224 pixels."""

    def __init__(self, layers: int = 12) -> None:
        from transformers import ViTConfig, ViTForImageClassification

        super().__init__()
        self.net = ViTForImageClassification(ViTConfig(num_hidden_layers=layers, num_labels=1000))

    def prepare_as_peer(self) -> None:
        """While traced, `transformers` adds a mask that hides nothing, and bars flash attention."""
        from transformers.models.vit.modeling_vit import ViTLayer

        def unmasked(_: nn.Module, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
            return given[:1], {name: x for name, x in named.items() if name != "attention_mask"}

        for module in self.modules():
            if isinstance(module, ViTLayer):
                module.register_forward_pre_hook(unmasked, with_kwargs=True)

    def forward(self, image: Tensor) -> Tensor:
        return self.net(image, interpolate_pos_encoding=image.shape[-1] != 224).logits


class Detr(nn.Module):
    def __init__(self, layers: int = 6) -> None:
        from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

        super().__init__()
        backbone = ResNetConfig(out_features=["stage4"])
        depth = {"encoder_layers": layers, "decoder_layers": layers}
        self.net = DetrForObjectDetection(
            DetrConfig(backbone_config=backbone, num_labels=91, **depth)
        )

    def sharpen(self) -> None:
        """With random weights, attention averages until every query gives the same answer."""
        projection = self.net.model.input_projection.weight
        projection -= projection.mean(1, keepdim=True)
        gains = {"q_proj.weight": 2, "self_attn.o_proj.weight": 0.3, "predictor.layers.2.weight": 3}
        for name, parameter in self.named_parameters():
            parameter *= next((gain for end, gain in gains.items() if name.endswith(end)), 1)

    def forward(self, image: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        found = self.net(image, pixel_mask=mask)
        return found.logits, found.pred_boxes


class Gpt2(nn.Module):
    """Returns the logits, then each layer's keys and values. With no past, it is a prefill."""

    def __init__(self) -> None:
        from transformers import GPT2Config, GPT2LMHeadModel

        super().__init__()
        self.net = GPT2LMHeadModel(GPT2Config(n_layer=GPT2_LAYERS))

    def forward(self, ids: Tensor, mask: Tensor, *positions_and_past: Tensor) -> tuple[Tensor, ...]:
        from transformers import DynamicCache

        positions, *past = positions_and_past or [None]
        cache: Any = DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2])):
            cache.update(keys, values, layer)
        found = self.net(ids, cache, attention_mask=mask, position_ids=positions)
        return found.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))
