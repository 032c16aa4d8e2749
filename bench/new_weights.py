#!/usr/bin/env python3
"""Times a refittable plan beside a plain one, and checks and times a refit of all its weights."""

from __future__ import annotations

import argparse
import json
import time
from pathlib import Path

import numpy as np
import onnx

import models
from harness import Program, Report, Row, common_parser, distances, save
from workers import Failure

COLUMNS = [
    ("model", ""),
    ("plain_us", ".1f"),
    ("refittable_us", ".1f"),
    ("replaced", "d"),
    ("refit_s", ".3f"),
    ("command_s", ".3f"),
    ("error", ".1e"),
]


def retrained(path: Path) -> Path:
    """The model with each float weight moved by about a percent."""
    model, rng = onnx.load(path), np.random.default_rng(0)
    for weight in model.graph.initializer:
        if weight.data_type == onnx.TensorProto.FLOAT and np.prod(weight.dims) > 8:
            values = onnx.numpy_helper.to_array(weight) * rng.normal(1, 0.01, tuple(weight.dims))
            weight.CopyFrom(onnx.numpy_helper.from_array(values.astype("f4"), weight.name))
    onnx.save(model, moved := path.with_suffix(".retrained.onnx"))
    return moved


def measure(args: argparse.Namespace, spec: models.Spec, row: Row) -> None:
    model = models.export(spec, "legacy", args.work)
    deadline, inputs = time.monotonic() + args.limit, model.with_suffix(".inputs.npz")
    save(inputs, {name: x.numpy() for name, x in models.sample(spec).items()})
    program, fresh = Program(args, model, "f16"), Program(args, retrained(model), "f16")
    for key, flags in [("plain_us", []), ("refittable_us", ["--refittable"])]:
        program.flags += flags
        program.compile(deadline)
        row[key] = program.bench("--inputs", inputs)["gpu_us"]

    command = ["refit", str(program.plan), str(fresh.model), "-o", str(program.plan), "--json"]
    said = json.loads(program.call(deadline, *command))
    row |= {"replaced": said["replaced"], "refit_s": said["refit_seconds"]}
    row["command_s"] = said["seconds"]
    fresh.flags = program.flags
    fresh.compile(deadline)
    row["error"] = max(distances(program.run(deadline, inputs), fresh.run(deadline, inputs)))
    if row["error"] > 0:
        raise Failure("the refit differs from a fresh compile")


def main() -> None:
    parser = common_parser(__doc__)
    models.add_models_argument(parser)
    args = parser.parse_args()
    if args.device == "cpu":
        parser.error("it runs plans, and so needs a GPU")
    args.work.mkdir(parents=True, exist_ok=True)
    report = Report(args.json, COLUMNS)
    for spec in models.chosen_models(args):
        row: Row = {"model": spec.stem, "problems": []}
        try:
            measure(args, spec, row)
        except Failure as failure:
            row["problems"].append(str(failure))
        report.add(row)
    report.finish()


if __name__ == "__main__":
    main()
