#!/usr/bin/env python3
"""The model zoo: PyTorch networks with seeded random weights, and their ONNX exports.

A model is named NAME[:SIZE[:BATCH]], such as resnet34:192:2. The default is 224 and batch 1.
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
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision import models as vision

EXPORTERS = ("legacy", "dynamo")
INPUT, OUTPUT = "image", "output"


class UNet(nn.Module):
    """Four levels, with transposed convolutions on the way up."""

    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256, 512), classes: int = 2) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(self.block, (3, *widths), widths))
        steps = list(zip(widths[:0:-1], widths[-2::-1]))
        self.widen = nn.ModuleList(nn.ConvTranspose2d(a, b, 2, stride=2) for a, b in steps)
        self.up = nn.ModuleList(self.block(a, b) for a, b in steps)
        self.head = nn.Conv2d(widths[0], classes, 1)

    @staticmethod
    def block(inputs: int, outputs: int) -> nn.Module:
        layers: list[nn.Module] = []
        for channels in (inputs, outputs):
            convolution = nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
        return nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for block in self.down:
            x = block(functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for widen, block, skip in zip(self.widen, self.up, skips[-2::-1]):
            x = block(torch.cat([skip, widen(x)], dim=1))
        return self.head(x)


class DeepLabV3(nn.Module):
    """torchvision's, on ResNet-50, returning a tensor in place of a dictionary."""

    def __init__(self) -> None:
        super().__init__()
        self.net = vision.segmentation.deeplabv3_resnet50(weights_backbone=None)

    def forward(self, x: Tensor) -> Tensor:
        return self.net(x)["out"]


ZOO: dict[str, Callable[[], nn.Module]] = {
    "resnet18": vision.resnet18,
    "resnet50": vision.resnet50,
    "resnet34": vision.resnet34,
    "mobilenet_v2": vision.mobilenet_v2,
    "mobilenet_v3": vision.mobilenet_v3_large,
    "efficientnet_b0": vision.efficientnet_b0,
    "convnext_tiny": vision.convnext_tiny,
    "densenet121": vision.densenet121,
    "squeezenet": vision.squeezenet1_1,
    "resnext50": vision.resnext50_32x4d,
    "unet": UNet,
    "deeplab_v3": DeepLabV3,
}


@dataclass(frozen=True)
class Spec:
    name: str
    size: int = 224
    batch: int = 1

    @classmethod
    def parse(cls, text: str) -> Spec:
        name, *numbers = text.split(":")
        if name not in ZOO:
            raise argparse.ArgumentTypeError(f"no model is named {name}; try {', '.join(ZOO)}")
        if len(numbers) > 2 or not all(n.isdecimal() and int(n) > 0 for n in numbers):
            raise argparse.ArgumentTypeError(f"{text} is not NAME[:SIZE[:BATCH]]")
        return cls(name, *map(int, numbers))

    @property
    def stem(self) -> str:
        """A name for its files."""
        return str(self).replace(":", "-")

    def __str__(self) -> str:
        return self.name if self == Spec(self.name) else f"{self.name}:{self.size}:{self.batch}"


def images(batch: int, size: int, seed: int) -> Tensor:
    """Noise at several scales. White noise alone averages out: all images would pool alike."""
    generator = torch.Generator().manual_seed(seed)
    total = torch.zeros(batch, 3, size, size)
    for cells in (2, 7, 28, size):
        noise = torch.randn(batch, 3, cells, cells, generator=generator)
        total += functional.interpolate(noise, size=(size, size), mode="bilinear")
    return total * 0.6


def sample(spec: Spec, seed: int = 1) -> Tensor:
    return images(spec.batch, spec.size, seed)


@torch.no_grad()
def build(spec: Spec) -> nn.Module:
    """The model in f32, ready for inference.

    A freshly initialised network proves little: its biases are zero, its layer scales 1e-6, and
    its signal dies out on the way. So every parameter is perturbed, and the batch norms learn
    their statistics from a few images.
    """
    torch.manual_seed(0)
    model = ZOO[spec.name]().eval()
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    for module in model.modules():
        if isinstance(module, (nn.Conv2d, nn.ConvTranspose2d, nn.Linear)):
            nn.init.kaiming_normal_(module.weight)
            if module.bias is not None:
                module.bias.normal_(0, 0.1)
        elif isinstance(module, (nn.BatchNorm2d, nn.LayerNorm)):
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
        model(images(8, spec.size, seed=0))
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
        torch.onnx.export(
            build(spec),
            (sample(spec),),
            str(Path(staging, path.name)),
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamo=exporter == "dynamo",
        )
        # The model comes last, so that it is never there without its external data.
        for file in sorted(Path(staging).iterdir(), key=lambda file: file.name == path.name):
            shutil.move(file, folder / file.name)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the ONNX files go")
    parser.add_argument("models", nargs="*", type=Spec.parse, help="default: all")
    parser.add_argument("--exporter", choices=EXPORTERS, help="default: both")
    args = parser.parse_args()
    for spec in args.models or map(Spec, ZOO):
        for exporter in [args.exporter] if args.exporter else EXPORTERS:
            print(unavailable(exporter) or export(spec, exporter, args.folder), flush=True)


if __name__ == "__main__":
    main()
