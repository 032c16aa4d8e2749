"""A model's export, with inputs and onnxruntime's outputs for them, kept in the work folder."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path

import onnxruntime
import torch

import models
import peers
from harness import Tensors, distances, load, save
from models import Spec
from workers import Failure, isolated

TOLERANCES = {"f32": 1e-4, "tf32": 2e-2, "f16": 2e-2, "bf16": 2e-2}
ZOO_SOURCES = ("models.py", "vision.py", "attention.py")
SEEDS = (1, 2)
# An answer that ignored the input must be several tolerances away from the right one.
LEAST_LIVELINESS = 0.1


def zoo_folder(work: Path) -> Path:
    """A folder that changes its name whenever the exports would change."""
    sources = b"".join(Path(__file__).with_name(name).read_bytes() for name in ZOO_SOURCES)
    return work / f"zoo-{hashlib.sha256(sources + torch.__version__.encode()).hexdigest()[:8]}"


@dataclass(frozen=True)
class Reference:
    spec: Spec
    exporter: str
    folder: Path

    @property
    def model(self) -> Path:
        return self.folder / f"{self.spec.stem}.{self.exporter}.onnx"

    def inputs(self, seed: int) -> Path:
        return self.model.with_suffix(f".inputs{seed}.npz")

    def outputs(self, seed: int) -> Path:
        return self.model.with_suffix(f".expected{seed}.npz")

    def prepare(self, deadline: float) -> None:
        if not self.outputs(SEEDS[-1]).exists():
            isolated(deadline, self.write)

    def write(self) -> None:
        torch.set_num_threads(2)
        models.export(self.spec, self.exporter, self.folder)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 2
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(self.model, options, ["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        for seed in SEEDS:
            sample = models.sample(self.spec, seed)
            inputs = {given.name: sample[given.name].numpy() for given in session.get_inputs()}
            save(self.inputs(seed), inputs)
            save(self.outputs(seed), dict(zip(names, session.run(names, inputs))))

    def liveliness(self) -> float:
        """How far apart the outputs for two inputs are."""
        first, second = (load(self.outputs(seed)) for seed in SEEDS)
        return min(distances(first, second))

    def error(self, found: Tensors, seed: int) -> float:
        return max(distances(found, load(self.outputs(seed))))

    def require_agreement(self, error: float, precision: str, device: str, deadline: float) -> None:
        """The limit is the precision's tolerance, or twice PyTorch's own error if that is more."""
        limit = TOLERANCES[precision]
        if limit < error < float("inf"):
            results = isolated(deadline, peers.eager, self.spec, precision, device, SEEDS)
            own_error = max(map(self.error, results, SEEDS))
            # Where PyTorch itself overflows, it excuses nothing.
            limit = max(limit, 2 * own_error) if own_error < float("inf") else limit
        if error > limit:
            raise Failure(f"its output is {error:.1e} from onnxruntime's; the limit is {limit:.1e}")
