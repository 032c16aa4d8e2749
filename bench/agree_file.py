#!/usr/bin/env python3
"""Checks graphshot against onnxruntime on any ONNX file, in each precision, on two inputs."""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from expected import CHECK_COLUMNS, SEEDS, Expected, add_precisions_argument
from harness import Report, common_parser
from workers import Failure

LARGEST_KEPT = 4096
# The start of a stripped tensor's doc string. Its mean and deviation follow.
STRIPPED = "stripped: "


def strip(model: onnx.ModelProto) -> None:
    for tensor in model.graph.initializer:
        values = numpy_helper.to_array(tensor)
        if values.dtype.kind == "f" and values.size > LARGEST_KEPT:
            moments = [values.mean(dtype=np.float64), values.std(dtype=np.float64)]
            empty = onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
            tensor.CopyFrom(empty)
            tensor.doc_string = STRIPPED + json.dumps(moments)


def seed_weights(model: onnx.ModelProto) -> None:
    generator = np.random.default_rng(0)
    for tensor in model.graph.initializer:
        if tensor.doc_string.startswith(STRIPPED):
            mean, deviation = json.loads(tensor.doc_string.removeprefix(STRIPPED))
            values = generator.normal(mean, deviation, tuple(tensor.dims))
            dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
            tensor.CopyFrom(numpy_helper.from_array(values.astype(dtype), tensor.name))


def sample(given: onnx.ValueInfoProto, args: argparse.Namespace, seed: int) -> np.ndarray:
    """An input's values. Its name tells a mask, token types and positions from token ids."""
    sizes, dims = dict(args.dim), given.type.tensor_type.shape.dim
    shape = [dim.dim_value or sizes.get(dim.dim_param, 0) for dim in dims]
    if 0 in shape:
        name = dims[shape.index(0)].dim_param or "NAME"
        raise Failure(f"the input {given.name} has an open size; give it with --dim {name}=SIZE")
    dtype = helper.tensor_dtype_to_np_dtype(given.type.tensor_type.elem_type)
    generator = np.random.default_rng([seed, *given.name.encode()])
    length = shape[-1] if shape else 1
    positions = np.broadcast_to(np.arange(length) if shape else 0, shape)
    values: np.ndarray
    if "mask" in given.name:
        values = positions < length * generator.uniform(0.5, 0.875, [*shape[:-1], 1][: len(shape)])
    elif dtype.kind == "f":
        values = generator.normal(size=shape)
    elif "type" in given.name:
        values = positions >= length // 3
    elif "position" in given.name:
        values = positions
    else:
        values = generator.integers(args.vocabulary, size=shape)
    return np.asarray(values, dtype)


def read(path: Path) -> onnx.ModelProto:
    try:
        return onnx.load(path)
    except Exception as error:
        raise Failure(f"it cannot be read as ONNX: {error}") from error


def prepare(args: argparse.Namespace, expected: Expected) -> None:
    model = read(args.file)
    if args.seed_weights:
        seed_weights(model)
    if any(tensor.doc_string.startswith(STRIPPED) for tensor in model.graph.initializer):
        raise Failure("its weights were stripped; add --seed-weights")
    onnx.save(model, expected.model)
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [given for given in model.graph.input if given.name not in weights]
    samples = {seed: {given.name: sample(given, args, seed) for given in inputs} for seed in SEEDS}
    try:
        expected.record(samples.__getitem__)
    except Exception as error:
        raise Failure(f"onnxruntime cannot run it: {error}") from error


def write_stripped(source: Path, target: Path) -> None:
    if target.exists():
        raise Failure(f"{target} already exists")
    model = read(source)
    strip(model)
    onnx.save(model, target)


def check(args: argparse.Namespace) -> None:
    args.flag += [f"--dim={name}={size}" for name, size in args.dim]
    report = Report(args.json, [("model", ""), *CHECK_COLUMNS])
    deadline = time.monotonic() + args.limit
    args.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.work) as folder:
        expected = Expected(Path(folder, "model.onnx"))
        prepare(args, expected)
        for precision in args.precisions:
            report.add({"model": args.file.stem} | expected.check(args, precision, deadline))
    report.finish()


def dimension(text: str) -> tuple[str, int]:
    name, _, size = text.partition("=")
    if not size.isdecimal() or int(size) == 0:
        raise argparse.ArgumentTypeError(f"{text} is not NAME=SIZE")
    return name, int(size)


def main() -> None:
    parser = common_parser(__doc__)
    add_precisions_argument(parser)
    add = parser.add_argument
    add("file", type=Path, help="the model")
    add("--dim", type=dimension, action="append", default=[], metavar="NAME=SIZE", help="a size")
    add("--vocabulary", type=int, default=30_000, metavar="N", help="token ids are below it")
    add("--strip", type=Path, metavar="FILE", help="only write it there without large weights")
    add("--seed-weights", action="store_true", help="fill a stripped file with random weights")
    args = parser.parse_args()
    try:
        if args.strip:
            write_stripped(args.file, args.strip)
        else:
            check(args)
    except (Failure, OSError) as failure:
        sys.exit(f"{args.file}: {failure}")


if __name__ == "__main__":
    main()
