#!/usr/bin/env python3
"""Writes the models of counts.py: two detectors, NMS alone, and three exports without weights."""

from __future__ import annotations

import argparse
import itertools
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from huggingface_hub import hf_hub_download
from torch import Tensor, nn
from torchvision import ops
from torchvision.models import detection

import models
import vision
from agree_file import strip
from harness import save

EXPORTS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "whisper": ("Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx"),
}
BOXES, CLASSES = 8400, 80


class Yolo(nn.Module):
    """A small network with YOLOv8's 8,400 boxes, and the end that its export with NMS has."""

    def __init__(self) -> None:
        super().__init__()
        widths = [3, 16, 32, 64, 96, 128]
        self.stages = nn.ModuleList(
            ops.Conv2dNormActivation(given, made, stride=2, activation_layer=nn.SiLU)
            for given, made in itertools.pairwise(widths)
        )
        self.heads = nn.ModuleList(nn.Conv2d(width, 4 + CLASSES, 1) for width in widths[3:])

    def forward(self, x: Tensor) -> Tensor:
        levels = []
        for depth, stage in enumerate(self.stages, 1):
            x = stage(x)
            if depth >= 3:
                levels.append(self.decode(self.heads[depth - 3](x), 2**depth))
        boxes, scores = torch.cat(levels).split([4, CLASSES], 1)
        score, label = scores.max(1)
        is_likely = score > 0.25
        boxes, score, label = boxes[is_likely], score[is_likely], label[is_likely].float()
        kept = ops.nms(boxes + label[:, None] * 4096, score, 0.45)[:300]
        return torch.cat([boxes[kept], score[kept, None], label[kept, None]], 1)

    @staticmethod
    def decode(head: Tensor, stride: int) -> Tensor:
        steps = torch.arange(640 // stride) + 0.5
        centres = torch.cartesian_prod(steps, steps).flip(1)
        near, far, logits = head[0].flatten(1).T.split([2, 2, CLASSES], 1)
        boxes = torch.cat([centres - 6 * near.sigmoid(), centres + 6 * far.sigmoid()], 1)
        return torch.cat([boxes * stride, (logits - 4).sigmoid()], 1)


class Ssdlite(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = detection.ssdlite320_mobilenet_v3_large(weights=None, weights_backbone=None)

    def forward(self, x: Tensor) -> Tensor:
        found = self.net(list(x))[0]
        return torch.cat([found["boxes"], found["scores"][:, None], found["labels"][:, None]], 1)


@torch.no_grad()
def write_detector(network: nn.Module, side: int, path: Path) -> None:
    for module in network.eval().modules():
        models.perturb(module)
    norms = filter(models.is_batch_norm, network.modules())
    hooks = [norm.register_forward_pre_hook(models.learn_statistics) for norm in norms]
    network(vision.images(8, side, 0).sigmoid())
    for hook in hooks:
        hook.remove()
    image = vision.images(1, side, 1).sigmoid()
    names = {"input_names": ["image"], "output_names": ["detections"]}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, (image,), path, dynamo=False, opset_version=17, **names)
    save(path.with_suffix(".npz"), {"image": image.numpy()})


def write_suppression(path: Path) -> None:
    """A thousand scores pass. They crowd around fifty objects, as a detector's do."""
    text = f"""<ir_version: 10, opset_import: ["" : 17]>
        nms (float[1, {BOXES}, 4] boxes, float[1, {CLASSES}, {BOXES}] scores) => (int64[?, 3] kept)
        <int64[1] most = {{300}}, float[1] overlap = {{0.45}}, float[1] least = {{0.25}}>
        {{ kept = NonMaxSuppression(boxes, scores, most, overlap, least) }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    generator = np.random.default_rng(0)
    corners = generator.uniform(0, 500, (50, 2))
    objects = np.hstack([corners, corners + generator.uniform(30, 140, (50, 2))])
    owners = generator.integers(50, size=BOXES)
    boxes = objects[owners] + generator.normal(0, 8, (BOXES, 4))
    scores = generator.uniform(0, 0.2, (CLASSES, BOXES))
    likely = generator.choice(BOXES, 1000, replace=False)
    scores[owners[likely], likely] = generator.uniform(0.3, 1, 1000)
    inputs = {"boxes": boxes[None].astype(np.float32), "scores": scores[None].astype(np.float32)}
    save(path.with_suffix(".npz"), inputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    write_suppression(folder / "nms.onnx")
    torch.manual_seed(0)
    write_detector(Yolo(), 640, folder / "yolo.onnx")
    write_detector(Ssdlite(), 320, folder / "ssdlite.onnx")
    for name, source in EXPORTS.items():
        model = onnx.load(hf_hub_download(*source))
        strip(model)
        onnx.save(model, folder / f"{name}.onnx")


if __name__ == "__main__":
    main()
