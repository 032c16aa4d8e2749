#!/usr/bin/env python3
"""The model zoo: PyTorch networks with seeded random weights, and their ONNX exports.

A model is named NAME[:SIZE[:BATCH]], such as resnet34:192:2. SIZE is an image's side (224 by
default) or a number of tokens (128). The default batch is 1.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import io
import shutil
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import torchvision.models as stock
from torch import Tensor, nn

import vision

EXPORTERS = ("legacy", "dynamo")


def image_inputs(batch: int, size: int, seed: int) -> dict[str, Tensor]:
    return {"image": vision.images(batch, size, seed)}


@dataclass(frozen=True)
class Entry:
    network: Callable[[], nn.Module]
    # From a batch, a size and a seed to the network's arguments, in order.
    inputs: Callable[[int, int, int], dict[str, Tensor]] = image_inputs
    outputs: tuple[str, ...] = ("output",)
    size: int = 224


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
}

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


@torch.no_grad()
def build(spec: Spec) -> nn.Module:
    """The model in f32, ready for inference.

    A freshly initialised network proves little: its biases are zero, its layer scales 1e-6, and
    its signal dies out on the way. So every parameter is perturbed, and the batch norms learn
    their statistics from a few images.
    """
    torch.manual_seed(0)
    model = ZOO[spec.name].network().eval()
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    for module in model.modules():
        if isinstance(module, (nn.Conv2d, nn.ConvTranspose2d, nn.Linear)):
            nn.init.kaiming_normal_(module.weight)
            if module.bias is not None:
                module.bias.normal_(0, 0.1)
        elif isinstance(module, nn.LayerNorm):
            module.weight.uniform_(0.5, 1.5)
            module.bias.normal_(0, 0.1)
        elif isinstance(module, nn.BatchNorm2d):
            # Shifts that lean positive keep a deep random network from amplifying its roundings.
            module.weight.uniform_(0.5, 1.0)
            module.bias.normal_(0.5, 0.3)
    for name, parameter in model.named_parameters():
        if name.endswith("layer_scale"):
            parameter.uniform_(0.1, 0.4)
    if norms:
        for norm in norms:
            norm.momentum = 1.0
            norm.train()
        model(*sample(replace(spec, batch=8), seed=0).values())
    return model.eval().requires_grad_(False)


def unavailable(exporter: str) -> str | None:
    """Why an exporter cannot run here, if it cannot."""
    if exporter == "dynamo" and importlib.util.find_spec("onnxscript") is None:
        return "the dynamo exporter needs onnxscript: pip install onnxscript"
    return None


def export(spec: Spec, exporter: str, folder: Path) -> Path:
    """The model's ONNX file in `folder`, which is written only if it is not there yet."""
    path = folder / f"{spec.stem}.{exporter}.onnx"
    if path.exists():
        return path
    if reason := unavailable(exporter):
        raise RuntimeError(reason)
    folder.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=folder) as staging,
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        inputs = sample(spec)
        torch.onnx.export(
            build(spec),
            tuple(inputs.values()),
            str(Path(staging, path.name)),
            input_names=list(inputs),
            output_names=list(ZOO[spec.name].outputs),
            dynamo=exporter == "dynamo",
        )
        # The model comes last, so that it is never there without its external data.
        for file in sorted(Path(staging).iterdir(), key=lambda file: file.name == path.name):
            shutil.move(file, folder / file.name)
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
