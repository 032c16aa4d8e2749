"""A model's export, with inputs and onnxruntime's outputs for them, kept in the work folder."""

from __future__ import annotations

import hashlib
from pathlib import Path

import torch

import models
import peers
from expected import SEEDS, Expected
from harness import Tensors
from models import Spec
from workers import isolated

ZOO_SOURCES = ("models.py", "vision.py", "attention.py", "trained.py", "exporting.py")


def zoo_folder(work: Path) -> Path:
    """A folder that changes its name whenever the exports would change."""
    sources = b"".join(Path(__file__).with_name(name).read_bytes() for name in ZOO_SOURCES)
    return work / f"zoo-{hashlib.sha256(sources + torch.__version__.encode()).hexdigest()[:8]}"


class Reference(Expected):
    def __init__(self, spec: Spec, exporter: str, folder: Path) -> None:
        super().__init__(folder / f"{spec.stem}.{exporter}.onnx")
        self.spec, self.exporter = spec, exporter

    def prepare(self, deadline: float) -> None:
        if not self.outputs(SEEDS[-1]).exists():
            isolated(deadline, self.write)

    def write(self) -> None:
        torch.set_num_threads(2)
        models.export(self.spec, self.exporter, self.model.parent)
        self.record(self.sample)

    def sample(self, seed: int) -> Tensors:
        return {name: x.numpy() for name, x in models.sample(self.spec, seed).items()}

    def eager(self, precision: str, device: str) -> list[Tensors]:
        torch.set_num_threads(2)
        model = peers.placed(models.build(self.spec), precision, device)
        samples = (models.sample(self.spec, seed) for seed in SEEDS)
        results = (model(*peers.arguments(sample, precision, device)) for sample in samples)
        return [peers.named(models.ZOO[self.spec.name].outputs, result) for result in results]

    def peer_error(self, precision: str, device: str, deadline: float) -> float:
        results = isolated(deadline, self.eager, precision, device)
        return max(map(self.error, results, SEEDS))
