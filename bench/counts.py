#!/usr/bin/env python3
"""Checks and times models whose sizes are known only at run time. counted_models.py writes them."""

from __future__ import annotations

import argparse
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from agree_file import seed_weights
from expected import TOLERANCES
from harness import Program, Report, Row, Tensors, common_parser, distances, load, save
from workers import Failure

COLUMNS = [("case", ""), ("error", ".1e"), ("rows", "d"), ("kernel_nodes", "d")]
COLUMNS += [("build_s", ".1f"), ("gpu_us", ".1f"), ("exact_us", ".1f"), ("ratio", ".2f")]
AT_CAPACITY = [(1, 16), (1, 128), (8, 128), (32, 512)]
# The last five are just over a capacity, where the most work is wasted.
BETWEEN = [(1, 1), (1, 15), (3, 13), (7, 100), (1, 65), (5, 65), (9, 33), (17, 129), (17, 257)]
MOST_BUILD_S, MOST_NMS_US = 40, 60


class Job:
    """One model of the folder, with seeded numbers in place of any weights that were stripped."""

    def __init__(self, args: argparse.Namespace, name: str) -> None:
        self.args, self.name, self.deadline = args, name, time.monotonic() + args.limit
        self.source, self.model = args.folder / f"{name}.onnx", args.work / f"counts_{name}.onnx"
        self.inputs = self.model.with_suffix(".npz")
        model = onnx.load(self.source)
        seed_weights(model)
        onnx.save(model, self.model)

    def program(self, precision: str | None, *flags: str) -> Program:
        program = Program(self.args, self.model, precision)
        program.flags += flags
        return program

    def by_onnxruntime(self) -> Tensors:
        session = onnxruntime.InferenceSession(self.model, providers=["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, load(self.inputs))))

    def time(self, program: Program) -> Row:
        if program.device == "cpu":
            return {}
        return {"gpu_us": program.bench("--inputs", self.inputs)["gpu_us"]}


def judged(row: Row, **limits: float) -> Row:
    over = [key for key, most in limits.items() if row.get(key, 0) > most]
    return row | {"problems": [f"{key} is over {limits[key]}" for key in over]}


def minilm(job: Job) -> Iterator[Row]:
    ranged = job.program("f16", "--dim=batch_size=1..32", "--dim=sequence_length=1..512")
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    try:
        built = ranged.compile(job.deadline)
    finally:
        os.sched_setaffinity(0, cores)
    yield judged({"case": "minilm on two cores"} | built, build_s=MOST_BUILD_S)
    for shape in AT_CAPACITY + BETWEEN if ranged.device != "cpu" else BETWEEN[:3]:
        ids = np.random.default_rng(shape).integers(1000, 30_000, shape)
        mask, types = np.ones_like(ids), np.zeros_like(ids)
        save(job.inputs, {"input_ids": ids, "attention_mask": mask, "token_type_ids": types})
        error = max(distances(ranged.run(job.deadline, job.inputs), job.by_onnxruntime()))
        row: Row = {"case": f"minilm {shape[0]}x{shape[1]}", "error": error} | job.time(ranged)
        if "gpu_us" in row:
            sizes = f"--dim=batch_size={shape[0]}", f"--dim=sequence_length={shape[1]}"
            exact = job.program("f16", *sizes)
            exact.plan = job.model.with_suffix(".exact.shot")
            exact.compile(job.deadline)
            row["exact_us"] = job.time(exact)["gpu_us"]
            row["ratio"] = row["gpu_us"] / row["exact_us"]
        yield judged(row, error=TOLERANCES["f16"], ratio=1.1 if shape in AT_CAPACITY else 2)


def detector(job: Job) -> Iterator[Row]:
    """Rows whose scores differ by a rounding may change places, so each is set against its nearest."""
    save(job.inputs, load(job.source.with_suffix(".npz")))
    program = job.program(None)
    row = {"case": job.name} | program.compile(job.deadline)
    [(name, expected)] = job.by_onnxruntime().items()
    found = program.run(job.deadline, job.inputs)[name]
    if found.shape == expected.shape and found.dtype.kind == "f":
        found = found[np.abs(expected[:, None] - found).sum(-1).argmin(1)]
    row |= {"error": max(distances({name: found}, {name: expected})), "rows": len(found)}
    if job.name == "nms":
        yield judged(row | job.time(program), error=0, gpu_us=MOST_NMS_US)
    else:
        yield judged(row | job.time(program), error=TOLERANCES["f32"])


def against_interpreter(job: Job, inputs: Tensors, *flags: str) -> Iterator[Row]:
    save(job.inputs, inputs)
    program, reference = job.program(None, *flags), job.program(None, *flags)
    reference.device = "cpu"
    row = {"case": job.name} | program.compile(job.deadline)
    found, expected = (each.run(job.deadline, job.inputs) for each in (program, reference))
    # Each replay would add to a cache, until that is full.
    timing = {} if "--state" in flags else job.time(program)
    yield judged(row | {"error": max(distances(found, expected))} | timing, error=TOLERANCES["f32"])


def piper(job: Job) -> Iterator[Row]:
    inputs = {
        "input": np.random.default_rng(0).integers(1, 100, (1, 23)),
        "input_lengths": np.array([23]),
        "scales": np.array([0.667, 1, 0.8], np.float32),
        "random_seed": np.array(0),
    }
    sizes = "--dim=batch_size=1", "--dim=phonemes=17..32", "--bound=/Range_output_0=256"
    return against_interpreter(job, inputs, *sizes)


def whisper(job: Job) -> Iterator[Row]:
    """One step of the decoder, after 37 tokens."""
    generator = np.random.default_rng(0)
    inputs = {"input_ids": np.array([[1234]]), "past_decoder_sequence_length": np.array(37)}
    flags = ["--set=use_cache_branch=true", "--set=encoder_hidden_states=0", "--cut=logits"]
    flags += ["--dim=batch_size=1", "--dim=decoder_sequence_length=1"]
    flags += ["--dim=encoder_sequence_length / 2=1500", "--dim=encoder_sequence_length_out=1500"]
    flags += ["--dim=past_decoder_sequence_length=0..448"]
    for layer, kind in ((layer, kind) for layer in range(4) for kind in ("key", "value")):
        for side, length in (("decoder", 448), ("encoder", 1500)):
            values = generator.standard_normal((1, 6, length, 64), np.float32)
            inputs[f"past_key_values.{layer}.{side}.{kind}"] = values
        past, present = (f"{end}.{layer}.decoder.{kind}" for end in ("past_key_values", "present"))
        flags += ["--cut", present, "--state", f"{past}={present}"]
    return against_interpreter(job, inputs, *flags)


CHECKS: dict[str, Callable[[Job], Iterator[Row]]] = {
    "minilm": minilm,
    "nms": detector,
    "yolo": detector,
    "ssdlite": detector,
    "piper": piper,
    "whisper": whisper,
}


def main() -> None:
    parser = common_parser(__doc__)
    parser.add_argument("folder", type=Path, help="of the models")
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=list(CHECKS), help="which")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    report = Report(args.json, COLUMNS, width=20)
    for name in args.only:
        try:
            for row in CHECKS[name](Job(args, name)):
                report.add(row)
        except (Failure, OSError) as failure:
            report.add({"case": name, "problems": [str(failure)]})
    report.finish()


if __name__ == "__main__":
    main()
