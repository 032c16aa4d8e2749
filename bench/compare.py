#!/usr/bin/env python3
"""Times graphshot and PyTorch on the same models, after checking their outputs."""

from __future__ import annotations

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

import models
import peers
from expected import SEEDS, TOLERANCES
from exporting import EXPORTERS, unavailable
from harness import Program, Report, Row, common_parser, progress
from reference import Reference, zoo_folder
from workers import CORES, Failure, Worker

COLUMNS = [
    ("model", ""),
    ("error", ".1e"),
    ("kernel_nodes", "d"),
    ("arena_mb", ".1f"),
    ("build_s", ".0f"),
    ("gpu_us", ".1f"),
    ("wall_p50_us", ".1f"),
    ("cold_us", ".1f"),
    ("compile_us", ".1f"),
    ("script_us", ".1f"),
    ("speedup", ".2f"),
]


OTHERS = {"portable": ["--arch", "sm_80"], "tuned": ["--tune"]}


class Contest:
    """One model, for graphshot and for each peer. One that fails its check is not timed."""

    def __init__(self, args: argparse.Namespace, spec: models.Spec, threads: int) -> None:
        self.args = args
        self.reference = Reference(spec, args.exporter, zoo_folder(args.work))
        self.program: Program | None = Program(args, self.reference.model, args.precision)
        self.row: Row = {"model": str(spec), "precision": args.precision, "problems": []}
        which = (args.peers, args.peer_layout)
        settings = (spec, args.precision, args.device, SEEDS[0], args.work, threads)
        self.worker = Worker(peers.steps, *which, *settings) if args.peers else None
        self.peers: list[str] = []

    def note(self, message: str) -> None:
        progress(f"{self.row['model']}: {message}")

    def fail(self, who: str, failure: Failure) -> None:
        self.row["problems"].append(f"{who}: {failure}")
        self.note(f"{who} failed: {failure}")

    def require_agreement(self, who: str, error: float, deadline: float) -> None:
        self.reference.require_agreement(error, self.args.precision, self.args.device, deadline)
        self.note(f"{who} agrees with onnxruntime to {error:.1e}")

    def check(self, deadline: float) -> None:
        try:
            self.reference.prepare(deadline)
        except Failure as failure:
            self.fail("the export", failure)
            self.stop()
            self.program, self.worker = None, None
        if self.program:
            try:
                self.check_graphshot(self.program, self.row, deadline)
            except Failure as failure:
                self.fail("graphshot", failure)
                self.program = None
        for peer, outputs in self.next_from_peers(deadline).items():
            try:
                if isinstance(outputs, Failure):
                    raise outputs
                self.row[f"{peer}_error"] = error = self.reference.error(outputs, SEEDS[0])
                self.require_agreement(peer, error, deadline)
                self.peers.append(peer)
            except Failure as failure:
                self.fail(peer, failure)

    def next_from_peers(self, deadline: float) -> dict[str, Any]:
        try:
            return self.worker.result(deadline) if self.worker else {}
        except Failure as failure:
            self.fail("PyTorch", failure)
            self.worker = None
            return {}

    def check_graphshot(self, program: Program, row: Row, deadline: float) -> None:
        row |= program.compile(deadline)
        if "arena_bytes" in row:
            row["arena_mb"] = row["arena_bytes"] / 1e6
        outputs = program.run(deadline, self.reference.inputs(SEEDS[0]))
        row["error"] = self.reference.error(outputs, SEEDS[0])
        self.require_agreement("graphshot", row["error"], deadline)

    def measure(self) -> None:
        try:
            self.row |= self.program.bench() if self.program else {}
        except Failure as failure:
            self.fail("graphshot", failure)
        if self.worker:
            self.worker.resume()
        found = self.next_from_peers(time.monotonic() + 60)
        times = {f"{peer}_us": found[peer] for peer in self.peers if peer in found}
        self.row |= times
        # Against the peers that are left, a speedup might flatter graphshot.
        if times and not self.row["problems"]:
            self.row["speedup"] = min(times.values()) / self.row["gpu_us"]

    def measure_other(self, name: str, flags: list[str]) -> Row:
        """graphshot with more flags, against the same peers. It is built now, as it may tune."""
        peer_keys = [f"{peer}_us" for peer in self.peers if f"{peer}_us" in self.row]
        row: Row = {key: self.row[key] for key in peer_keys}
        row |= {"model": f"{self.row['model']} {name}", "problems": []}
        program = Program(self.args, self.reference.model, self.args.precision)
        program.flags += flags
        try:
            self.check_graphshot(program, row, time.monotonic() + self.args.limit)
            row |= program.bench()
        except Failure as failure:
            return row | {"problems": [str(failure)]}
        if "speedup" in self.row:
            row["speedup"] = min(row[key] for key in peer_keys) / row["gpu_us"]
        return row

    def stop(self) -> None:
        if self.worker:
            self.worker.stop()


def main() -> None:
    parser = common_parser(__doc__)
    models.add_models_argument(parser)
    add = parser.add_argument
    add("--precision", choices=TOLERANCES, default="f16", help="for graphshot and the peers")
    add("--exporter", choices=EXPORTERS, default="legacy", help="of graphshot's model")
    add("--peers", nargs="+", choices=peers.PEERS, default=peers.PEERS, help="which to run")
    add("--peer-layout", choices=peers.LAYOUTS, default="channels-last", help="of their images")
    add("--skip-peers", dest="peers", action="store_const", const=[], help="time graphshot alone")
    add("--portable", nargs="+", default=[], metavar="MODEL", help="also time these for sm_80")
    add("--tuned", nargs="+", default=[], metavar="MODEL", help="also time these after tuning")
    args = parser.parse_args()
    if reason := unavailable(args.exporter):
        parser.error(reason)
    if args.device != "cpu" and args.peers and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU. Add --device cpu to check the outputs without one")
    args.work = args.work.resolve()
    args.work.mkdir(parents=True, exist_ok=True)
    specs, deadline = models.chosen_models(args), time.monotonic() + args.limit
    report, contests = Report(args.json, COLUMNS), []
    try:
        for spec in specs:
            contests.append(Contest(args, spec, threads=max(4, CORES // len(specs))))
        with ThreadPoolExecutor(len(contests)) as pool:
            list(pool.map(lambda contest: contest.check(deadline), contests))
        # Every worker now sleeps, so each measurement has the machine to itself.
        if args.device != "cpu" and args.peers:
            print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {args.precision}")
        for contest in contests:
            if args.device != "cpu":
                contest.measure()
            report.add(contest.row)
            for name, flags in OTHERS.items():
                if contest.row["model"] in getattr(args, name) and "gpu_us" in contest.row:
                    report.add(contest.measure_other(name, flags))
    finally:
        for contest in contests:
            contest.stop()
    report.finish()


if __name__ == "__main__":
    main()
