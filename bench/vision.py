"""The zoo's convolutional networks that torchvision lacks, and their input."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import segmentation


def images(batch: int, size: int, seed: int) -> Tensor:
    """Noise at several scales, in a mix of each image's own. White noise would all pool alike."""
    generator = torch.Generator().manual_seed(seed)
    total = torch.zeros(batch, 3, size, size)
    for cells in (1, 2, 7, 28, size):
        noise = torch.randn(batch, 3, cells, cells, generator=generator)
        strength = 0.2 + torch.rand(batch, 1, 1, 1, generator=generator)
        total += strength * functional.interpolate(noise, size=(size, size), mode="bilinear")
    # Neighbouring seeds differ in contrast too, which even a network with no norms responds to.
    return total * (0.55 if seed % 2 else 0.8)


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
        self.net = segmentation.deeplabv3_resnet50(weights_backbone=None)

    def forward(self, x: Tensor) -> Tensor:
        return self.net(x)["out"]
