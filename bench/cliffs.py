#!/usr/bin/env python3
"""Times each op over awkward shapes, and lists those that are far from their roofline."""

from __future__ import annotations

import argparse
import importlib.util
import json
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cliff_cases import BASELINES, Case, all_cases
from harness import Program, Report, Row, common_parser, positive, progress
from workers import CORES, Failure, Worker

CLIFF_RATIO, CLIFF_US = 5, 20
FEWEST_ELEMENTS = 4096
START_SECONDS = 120
ARITHMETIC = {"f16": "half", "f32": "f32", "f64": "f64"}
NAME_WIDTH = 44
COLUMNS = [
    ("case", ""),
    ("error", ".1e"),
    ("kernel_nodes", "d"),
    ("gpu_us", ".1f"),
    ("roofline_us", ".1f"),
    ("times_off", ".1f"),
]


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text} is not a regular expression: {error}") from None


def write(case: Case, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{case.name}.gsir"
    path.write_text(case.program())
    return path


def roofline_us(row: Row, case: Case, peaks: Row) -> float:
    """On a GPU whose arithmetic is unknown, the bytes alone count."""
    rate = peaks["flops_per_second"].get(ARITHMETIC.get(case.inputs[0].dtype)) or float("inf")
    return 1e6 * max(row["bytes"] / peaks["bytes_per_second"], row["flops"] / rate)


def built(args: argparse.Namespace, program: Program) -> Row:
    try:
        return program.compile(time.monotonic() + args.limit) | {"problems": []}
    except Failure as failure:
        return {"problems": [str(failure)]}


def measured(
    args: argparse.Namespace, names: list[str], files: dict[str, Path]
) -> Iterator[tuple[str, Row]]:
    """A case that crashes or runs out of time takes its process along, and the next starts another."""
    # Only here is the package needed.
    import cliff_runner

    worker = None
    try:
        for place, name in enumerate(names):
            if not worker:
                left = [*(case.name for case in BASELINES), *names[place:]]
                chosen = {name: files[name] for name in left}
                worker = Worker(cliff_runner.steps, chosen, args.elements, args.device)
                worker.result(time.monotonic() + START_SECONDS)
            worker.resume()
            try:
                yield name, worker.result(time.monotonic() + args.case_seconds)
            except Failure as failure:
                worker = None
                yield name, {"problems": [str(failure)]}
    finally:
        if worker:
            worker.stop()


def survey(args: argparse.Namespace, cases: dict[str, Case], report: Report) -> None:
    sources = {
        case.name: write(case, args.work / "cliffs") for case in [*BASELINES, *cases.values()]
    }
    programs = {name: Program(args, source, None) for name, source in sources.items()}
    files, peaks = sources, None
    if args.device != "cpu":
        first, deadline = programs[BASELINES[0].name], time.monotonic() + args.limit
        flags = ["--json", "--seconds=0.01", *first.flags]
        gpu = json.loads(first.call(deadline, "profile", first.model, *flags))
        progress(f"compiling {len(cases)} cases for {gpu['device']}")
        files, peaks = {name: program.plan for name, program in programs.items()}, gpu["peaks"]
        # With its target given, the compiler need not start the driver.
        if not any(flag.startswith("--arch") for flag in args.flag):
            for program in programs.values():
                program.flags.append(f"--arch={gpu['target']}")
    with ThreadPoolExecutor(CORES) as pool:
        builds = dict(zip(programs, pool.map(lambda one: built(args, one), programs.values())))
    for name, build in builds.items():
        if build["problems"]:
            report.add({"case": name} | build)
    progress("running them")
    for name, row in measured(
        args, [name for name in cases if not builds[name]["problems"]], files
    ):
        if peaks and "gpu_us" in row:
            row["roofline_us"] = roofline_us(row, cases[name], peaks)
            row["times_off"] = row["gpu_us"] / row["roofline_us"]
        report.add({"case": name} | builds[name] | row)
    progress("done")


def main() -> None:
    parser = common_parser(__doc__)
    add = parser.add_argument
    add("pattern", nargs="?", type=pattern, default="", help="only the cases whose names match")
    add("--elements", type=positive, default=1 << 22, metavar="N", help="about how many each reads")
    add("--case-seconds", type=float, default=10, metavar="SECONDS", help="for running each")
    add("--list", type=Path, metavar="DIR", help="only write the programs there")
    args = parser.parse_args()
    if args.elements < FEWEST_ELEMENTS:
        parser.error(f"--elements must be at least {FEWEST_ELEMENTS}")
    cases = {name: c for name, c in all_cases(args.elements).items() if args.pattern.search(name)}
    if not cases:
        parser.error(f"no case's name matches {args.pattern.pattern}; --list shows them")
    if args.list:
        print(*(write(case, args.list) for case in cases.values()), sep="\n")
        return
    if importlib.util.find_spec("graphshot") is None:
        parser.error("this needs graphshot's Python package: pip install .")
    report = Report(args.json, COLUMNS, NAME_WIDTH)
    try:
        survey(args, cases, report)
    except Failure as failure:
        raise SystemExit(f"error: {failure}") from None
    if args.device != "cpu":
        slow = [row for row in report.rows if row.get("gpu_us", 0) > CLIFF_US]
        cliffs = [row for row in slow if row["times_off"] > CLIFF_RATIO]
        print(
            f"\n{len(cliffs)} take over {CLIFF_US} µs, and over {CLIFF_RATIO} times their roofline"
        )
        worst_first = Report(None, COLUMNS, NAME_WIDTH)
        for row in sorted(cliffs, key=lambda row: -row["times_off"]):
            worst_first.add(row)
    report.finish()


if __name__ == "__main__":
    main()
