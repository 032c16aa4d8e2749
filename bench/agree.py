#!/usr/bin/env python3
"""Checks graphshot against onnxruntime: each model, exporter and precision, on two inputs."""

from __future__ import annotations

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

import models
from expected import CHECK_COLUMNS, add_precisions_argument
from exporting import EXPORTERS, unavailable
from harness import Report, common_parser
from reference import Reference, zoo_folder
from workers import CORES, Failure

COLUMNS = [("model", ""), ("exporter", ""), *CHECK_COLUMNS]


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
        report.add(labels | reference.check(args, precision, deadline))


def main() -> None:
    parser = common_parser(__doc__)
    models.add_models_argument(parser)
    add_precisions_argument(parser)
    add = parser.add_argument
    add("--exporters", nargs="+", choices=EXPORTERS, default=EXPORTERS, help="which")
    args = parser.parse_args()
    report, deadline = Report(args.json, COLUMNS), time.monotonic() + args.limit
    references = []
    for exporter in dict.fromkeys(args.exporters):
        if reason := unavailable(exporter):
            report.add({"model": "every one", "exporter": exporter, "problems": [reason]})
            continue
        folder = zoo_folder(args.work)
        references += [Reference(spec, exporter, folder) for spec in models.chosen_models(args)]
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(lambda one: check_export(args, one, report, deadline), references))
    report.finish()


if __name__ == "__main__":
    main()
