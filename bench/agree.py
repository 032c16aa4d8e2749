#!/usr/bin/env python3
"""Checks graphshot against onnxruntime: each model, exporter and precision, on two inputs."""

from __future__ import annotations

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

import models
from harness import Program, Report, Row, common_parser
from reference import LEAST_LIVELINESS, SEEDS, TOLERANCES, Reference, zoo_folder
from workers import CORES, Failure

COLUMNS = [
    ("model", ""),
    ("exporter", ""),
    ("precision", ""),
    ("error", ".1e"),
    ("liveliness", ".2f"),
    ("kernel_nodes", "d"),
]


def check(args: argparse.Namespace, reference: Reference, row: Row, deadline: float) -> None:
    """Fills in the row, as far as it gets."""
    row["liveliness"] = reference.liveliness()
    program = Program(args, reference.model, row["precision"])
    row |= program.compile(deadline)
    results = [program.run(deadline, reference.inputs(seed)) for seed in SEEDS]
    row["error"] = max(map(reference.error, results, SEEDS))
    reference.require_agreement(row["error"], row["precision"], args.device, deadline)
    if not LEAST_LIVELINESS <= row["liveliness"] < float("inf"):
        raise Failure("two inputs give much the same output, so the agreement proves nothing")


def check_export(
    args: argparse.Namespace, reference: Reference, report: Report, deadline: float
) -> None:
    labels = {"model": str(reference.spec), "exporter": reference.exporter}
    try:
        reference.prepare(deadline)
    except Failure as failure:
        report.add(labels | {"problems": [f"the export: {failure}"]})
        return
    for precision in args.precisions:
        row: Row = labels | {"precision": precision, "problems": []}
        try:
            check(args, reference, row, deadline)
        except Failure as failure:
            row["problems"].append(str(failure))
        report.add(row)


def main() -> None:
    parser = common_parser(__doc__)
    models.add_models_argument(parser)
    add = parser.add_argument
    add("--precisions", nargs="+", choices=TOLERANCES, default=["f32", "f16"], help="which")
    add("--exporters", nargs="+", choices=models.EXPORTERS, default=models.EXPORTERS, help="which")
    args = parser.parse_args()
    report, deadline = Report(args.json, COLUMNS), time.monotonic() + args.limit
    references = []
    for exporter in dict.fromkeys(args.exporters):
        if reason := models.unavailable(exporter):
            report.add({"model": "every one", "exporter": exporter, "problems": [reason]})
            continue
        folder = zoo_folder(args.work)
        references += [Reference(spec, exporter, folder) for spec in models.chosen_models(args)]
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(lambda one: check_export(args, one, report, deadline), references))
    report.finish()


if __name__ == "__main__":
    main()
