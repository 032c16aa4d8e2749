#!/usr/bin/env python3
"""The model zoo: PyTorch networks with seeded random weights, and their ONNX exports.

A model is named NAME[:SIZE[:BATCH]], such as resnet34:192:2. SIZE is an image's side (224 by
default, and 512 for DETR) or a number of tokens (128). The default batch is 1.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import torchvision.models as stock
from torch import Tensor, nn

import attention
import trained
import vision
from exporting import EXPORTERS, unavailable, write_onnx


def image_inputs(batch: int, size: int, seed: int) -> dict[str, Tensor]:
    return {"image": vision.images(batch, size, seed)}


@dataclass(frozen=True)
class Entry:
    network: Callable[[], nn.Module]
    # From a batch, a size and a seed to the network's arguments, in order.
    inputs: Callable[[int, int, int], dict[str, Tensor]] = image_inputs
    outputs: tuple[str, ...] = ("output",)
    size: int = 224
    # Published weights, by their name on the Hugging Face hub.
    checkpoint: str | None = None


GPT2_OUTPUTS = ("logits", *attention.cache_names("present"))

ZOO = {
    "resnet18": Entry(stock.resnet18),
    "resnet50": Entry(stock.resnet50),
    "resnet34": Entry(stock.resnet34),
    "mobilenet_v2": Entry(stock.mobilenet_v2),
    "mobilenet_v3": Entry(stock.mobilenet_v3_large),
    "efficientnet_b0": Entry(stock.efficientnet_b0),
    "convnext_tiny": Entry(stock.convnext_tiny),
    "densenet121": Entry(stock.densenet121),
    "squeezenet": Entry(stock.squeezenet1_1),
    "resnext50": Entry(stock.resnext50_32x4d),
    "unet": Entry(vision.UNet),
    "deeplab_v3": Entry(vision.DeepLabV3),
    "minilm": Entry(lambda: attention.Bert(384, 6), attention.sentence_pairs, size=128),
    "bert": Entry(attention.Bert, attention.sentence_pairs, size=128),
    "vit": Entry(attention.Vit),
    "detr": Entry(attention.Detr, attention.padded_images, ("logits", "boxes"), size=512),
    "gpt2_prefill": Entry(attention.Gpt2, attention.tokens, GPT2_OUTPUTS, size=128),
    "gpt2_step": Entry(attention.Gpt2, attention.next_token, GPT2_OUTPUTS, size=128),
}
ZOO |= {
    f"trained_{name}": replace(ZOO[name], checkpoint=checkpoint)
    for name, checkpoint in trained.CHECKPOINTS.items()
}
ZOO["trained_gpt2_step"] = replace(ZOO["trained_gpt2_step"], inputs=trained.next_token)

GROUPS = {
    "resnets": ["resnet18", "resnet50", "resnet34:192:2"],
    "cnns": [
        "mobilenet_v2",
        "mobilenet_v3",
        "efficientnet_b0",
        "convnext_tiny",
        "densenet121",
        "squeezenet",
        "resnext50",
        "unet",
        "deeplab_v3",
    ],
    "transformers": ["minilm", "bert", "vit", "detr", "gpt2_prefill", "gpt2_step"],
    "trained": [name for name, entry in ZOO.items() if entry.checkpoint],
}


@dataclass(frozen=True)
class Spec:
    name: str
    size: int
    batch: int = 1

    @classmethod
    def parse(cls, text: str) -> Spec:
        name, *numbers = text.split(":")
        if name not in ZOO:
            known = ", ".join([*ZOO, *GROUPS])
            raise argparse.ArgumentTypeError(f"no model is named {name}; try {known}")
        if len(numbers) > 2 or not all(n.isdecimal() and int(n) > 0 for n in numbers):
            raise argparse.ArgumentTypeError(f"{text} is not NAME[:SIZE[:BATCH]]")
        return cls(name, *map(int, numbers or [str(ZOO[name].size)]))

    @property
    def stem(self) -> str:
        """A name for its files."""
        return str(self).replace(":", "-")

    def __str__(self) -> str:
        is_default = self == Spec.parse(self.name)
        return self.name if is_default else f"{self.name}:{self.size}:{self.batch}"


def add_models_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models",
        nargs="+",
        type=lambda text: [Spec.parse(name) for name in GROUPS.get(text, [text])],
        metavar="MODEL",
        help=f"NAME[:SIZE[:BATCH]], or a group: {', '.join(GROUPS)}",
    )


def chosen_models(args: argparse.Namespace) -> list[Spec]:
    return list(dict.fromkeys(spec for group in args.models for spec in group))


def sample(spec: Spec, seed: int = 1) -> dict[str, Tensor]:
    return ZOO[spec.name].inputs(spec.batch, spec.size, seed)


def is_batch_norm(module: nn.Module) -> bool:
    """By what it holds, since DETR has a class of its own."""
    return hasattr(module, "running_var")


def learn_statistics(norm: Any, inputs: tuple[Tensor]) -> None:
    norm.running_var[:], norm.running_mean[:] = torch.var_mean(inputs[0], (0, 2, 3))


def perturb(module: Any) -> None:
    if isinstance(module, (nn.Conv2d, nn.ConvTranspose2d, nn.Linear)):
        follows = "linear" if isinstance(module, nn.Linear) else "relu"
        nn.init.kaiming_normal_(module.weight, nonlinearity=follows)
        if module.bias is not None:
            module.bias.normal_(0, 0.1)
    elif type(module).__name__ == "Conv1D":
        # GPT-2's linear layer, which keeps its weight transposed.
        nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="linear")
        module.bias.normal_(0, 0.1)
    elif isinstance(module, nn.Embedding):
        module.weight.normal_()
    elif isinstance(module, nn.LayerNorm):
        module.weight.uniform_(0.5, 1.5)
        module.bias.normal_(0, 0.1)
    elif is_batch_norm(module):
        # Shifts that lean positive keep a deep random network from amplifying its roundings.
        module.weight.uniform_(0.5, 1.0)
        module.bias.normal_(0.5, 0.3)
    elif hasattr(module, "layer_scale"):
        module.layer_scale.uniform_(0.1, 0.4)


@torch.no_grad()
def build(spec: Spec) -> nn.Module:
    """The model in f32, ready for inference.

    A freshly initialised network proves little: its biases are zero, its layer scales 1e-6, and
    its signal dies out on the way. So every layer is perturbed, and the batch norms learn their
    statistics from a few images.
    """
    torch.manual_seed(0)
    model = ZOO[spec.name].network().eval()
    if checkpoint := ZOO[spec.name].checkpoint:
        return trained.load(model, checkpoint)
    torch.manual_seed(0)
    # Backwards, so that an embedding that is tied to the last layer ends up as an embedding.
    for module in reversed(list(model.modules())):
        perturb(module)
    if isinstance(model, attention.Detr):
        model.sharpen()
    norms = filter(is_batch_norm, model.modules())
    if hooks := [norm.register_forward_pre_hook(learn_statistics) for norm in norms]:
        model(*sample(replace(spec, size=min(spec.size, 256), batch=8), seed=0).values())
        for hook in hooks:
            hook.remove()
    return model.requires_grad_(False)


def export(spec: Spec, exporter: str, folder: Path) -> Path:
    """The model's ONNX file in `folder`, which is written only if it is not there yet."""
    path = folder / f"{spec.stem}.{exporter}.onnx"
    if not path.exists():
        write_onnx(build(spec), sample(spec), ZOO[spec.name].outputs, exporter, path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the ONNX files go")
    add_models_argument(parser)
    parser.add_argument("--exporter", choices=EXPORTERS, help="default: both")
    args = parser.parse_args()
    for spec in chosen_models(args):
        for exporter in [args.exporter] if args.exporter else EXPORTERS:
            print(unavailable(exporter) or export(spec, exporter, args.folder), flush=True)


if __name__ == "__main__":
    main()
