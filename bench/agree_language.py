#!/usr/bin/env python3
"""Checks graphshot against onnxruntime on trained models of text and speech, on two texts."""

from __future__ import annotations

import argparse
import hashlib
import time
from pathlib import Path

import torch
import transformers

import language
from expected import CHECK_COLUMNS, SEEDS, Expected, add_precisions_argument
from exporting import EXPORTERS, write_onnx
from harness import Report, common_parser
from workers import Failure

COLUMNS = [("model", ""), ("exporter", ""), *CHECK_COLUMNS]


def exports_folder(work: Path) -> Path:
    """A folder that changes its name whenever the exports would change."""
    versions = f"{torch.__version__} {transformers.__version__}".encode()
    digest = hashlib.sha256(Path(language.__file__).read_bytes() + versions)
    return work / f"language-{digest.hexdigest()[:8]}"


def prepare(name: str, exporter: str, folder: Path) -> Expected:
    entry, expected = language.MODELS[name], Expected(folder / f"{name}.{exporter}.onnx")
    if not expected.outputs(SEEDS[-1]).exists():
        samples = {seed: entry.inputs(passage) for passage, seed in enumerate(SEEDS)}
        write_onnx(entry.network(), samples[SEEDS[0]], [entry.output], exporter, expected.model)
        expected.record(lambda seed: {port: x.numpy() for port, x in samples[seed].items()})
    return expected


def model_name(text: str) -> str:
    if text not in language.MODELS:
        known = ", ".join(language.MODELS)
        raise argparse.ArgumentTypeError(f"no model is named {text}; try {known}")
    return text


def main() -> None:
    parser = common_parser(__doc__)
    add_precisions_argument(parser)
    add = parser.add_argument
    add("models", nargs="*", type=model_name, default=list(language.MODELS), help="which")
    add("--exporters", nargs="+", choices=EXPORTERS, default=EXPORTERS, help="which")
    args = parser.parse_args()
    report, deadline = Report(args.json, COLUMNS), time.monotonic() + args.limit
    for name in args.models:
        for exporter in args.exporters:
            labels = {"model": name, "exporter": exporter}
            try:
                expected = prepare(name, exporter, exports_folder(args.work))
            except Exception as error:  # noqa: BLE001 - the other rows go on
                report.add(labels | {"problems": [f"the export: {Failure.of(error)}"]})
                continue
            for precision in args.precisions:
                report.add(labels | expected.check(args, precision, deadline))
    report.finish()


if __name__ == "__main__":
    main()
