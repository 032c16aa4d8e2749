"""Two inputs of an ONNX file, onnxruntime's outputs for them, and graphshot's distance from those."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path

import onnxruntime

from harness import Program, Row, Tensors, distances, load, save
from workers import Failure

TOLERANCES = {"f32": 1e-4, "tf32": 2e-2, "f16": 2e-2, "bf16": 2e-2}
SEEDS = (1, 2)
# An answer that ignored the input must be several tolerances away from the right one.
LEAST_LIVELINESS = 0.1
CHECK_COLUMNS = [("precision", ""), ("error", ".1e"), ("liveliness", ".2f"), ("kernel_nodes", "d")]


def add_precisions_argument(parser: argparse.ArgumentParser) -> None:
    default = ["f32", "f16"]
    parser.add_argument(
        "--precisions", nargs="+", choices=TOLERANCES, default=default, help="which"
    )


def centred(tensors: Tensors) -> Tensors:
    """Without the offset in each row of logits. A softmax ignores it, and it is most of GPT-2's."""
    logits = tensors.get("logits")
    if logits is None or logits.ndim == 0 or logits.shape[-1] == 1:
        return tensors
    return tensors | {"logits": logits - logits.mean(-1, dtype="float64", keepdims=True)}


class Expected:
    """The inputs and outputs are kept in files beside the model."""

    def __init__(self, model: Path) -> None:
        self.model = model

    def inputs(self, seed: int) -> Path:
        return self.model.with_suffix(f".inputs{seed}.npz")

    def outputs(self, seed: int) -> Path:
        return self.model.with_suffix(f".expected{seed}.npz")

    def record(self, sample: Callable[[int], Tensors]) -> None:
        """Runs unoptimized onnxruntime on each seed's sample."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 2
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(self.model, options, ["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        for seed in SEEDS:
            tensors = sample(seed)
            inputs = {given.name: tensors[given.name] for given in session.get_inputs()}
            save(self.inputs(seed), inputs)
            save(self.outputs(seed), dict(zip(names, session.run(names, inputs))))

    def liveliness(self) -> float:
        """How far apart the outputs for two inputs are."""
        first, second = (centred(load(self.outputs(seed))) for seed in SEEDS)
        return min(distances(first, second))

    def error(self, found: Tensors, seed: int) -> float:
        right = load(self.outputs(seed))
        return max(distances(found, right) + distances(centred(found), centred(right)))

    def peer_error(self, precision: str, device: str, deadline: float) -> float | None:
        """Another implementation's error in this precision, if there is one to ask."""
        return None

    def require_agreement(self, error: float, precision: str, device: str, deadline: float) -> None:
        """The limit is the precision's tolerance, or twice the peer's own error if that is more."""
        limit = TOLERANCES[precision]
        if limit < error < float("inf"):
            own_error = self.peer_error(precision, device, deadline)
            # Where the peer itself overflows, it excuses nothing.
            if own_error is not None and own_error < float("inf"):
                limit = max(limit, 2 * own_error)
        if error > limit:
            raise Failure(f"its output is {error:.1e} from onnxruntime's; the limit is {limit:.1e}")

    def check(self, args: argparse.Namespace, precision: str, deadline: float) -> Row:
        """A row of `CHECK_COLUMNS`, filled in as far as the check gets."""
        row: Row = {"precision": precision, "liveliness": self.liveliness(), "problems": []}
        try:
            program = Program(args, self.model, precision)
            row |= program.compile(deadline)
            results = [program.run(deadline, self.inputs(seed)) for seed in SEEDS]
            row["error"] = max(map(self.error, results, SEEDS))
            self.require_agreement(row["error"], precision, args.device, deadline)
        except Failure as failure:
            row["problems"].append(str(failure))
        if not LEAST_LIVELINESS <= row["liveliness"] < float("inf"):
            row["problems"].append("two inputs give much the same output, so this proves nothing")
        return row
