#!/usr/bin/env python3
"""Checks work of many kinds, and times each job beside its peer in PyTorch or JAX."""

from __future__ import annotations

import argparse
import contextlib
import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jobs
from expected import SEEDS, TOLERANCES, Expected
from harness import Program, Report, Row, common_parser, positive, progress
from jobs import Job, Order, Source
from records import Records
from workers import CORES, Failure, Worker

COLUMNS = [
    ("job", ""),
    ("error", ".1e"),
    ("kernel_nodes", "d"),
    ("arena_mb", ".1f"),
    ("gpu_us", ".1f"),
    ("peer_us", ".1f"),
    ("speedup", ".3g"),
    ("peer", ""),
]
F64_TOLERANCE = 1e-10
PEER_TIMING_SECONDS = 30


class Contest:
    """One job, for graphshot and for each peer. One that fails its check is not timed."""

    def __init__(self, args: argparse.Namespace, order: Order) -> None:
        self.args, self.order, self.job = args, order, order.job
        self.row: Row = {"job": str(self.job), "work": self.job.work, "problems": []}
        self.tolerance = TOLERANCES.get(self.job.precision, F64_TOLERANCE)
        self.allowance = 0.0
        self.worker: Worker | None = None
        # These are set only for a side that has passed its check.
        self.program: Program | None = None
        self.peers: list[str] = []

    @contextlib.contextmanager
    def attempt(self, who: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 - whatever it is, the other jobs go on
            failure = error if isinstance(error, Failure) else Failure.of(error)
            self.row["problems"].append(f"{who}: {failure}")
            progress(f"{self.job}: {who} failed: {failure}")

    def require_agreement(self, error: float, allowance: float = 0.0) -> None:
        if error > (limit := self.tolerance + allowance):
            raise Failure(f"its output is {error:.1e} off; the limit is {limit:.1e}")

    def build(self) -> None:
        deadline = time.monotonic() + self.args.limit
        with self.attempt("the export"):
            self.worker = Worker(jobs.steps, self.order)
            source: Source = self.worker.result(deadline)
            self.worker.resume()
            self.tolerance = min(self.tolerance, source.tolerance)
            self.allowance = source.allowance
            program = Program(self.args, source.model, None)
            program.flags += source.flags
            program.flags += [f"--arch={jobs.TARGETS[self.job.target]}"] if self.job.target else []
            with self.attempt("graphshot"):
                self.compile_and_run(program, deadline)
            with self.attempt("the peers"):
                self.check_peers(self.worker.result(deadline))
            if "error" in self.row:
                with self.attempt("graphshot"):
                    self.require_agreement(self.row["error"], self.allowance)
                    self.program = program
        if not self.peers:
            self.stop()
        progress(f"{self.job} is built")

    def compile_and_run(self, program: Program, deadline: float) -> None:
        self.row |= program.compile(deadline)
        if "arena_bytes" in self.row:
            self.row["arena_mb"] = self.row["arena_bytes"] / 1e6
        expected = Expected(program.model)
        outputs = program.run(deadline, expected.inputs(SEEDS[0]))
        self.row["error"] = expected.error(outputs, SEEDS[0])

    def check_peers(self, errors: dict[str, float | Failure]) -> None:
        """As in agree.py, the limit is twice the plainest peer's error if that is more."""
        plainest = next(iter(errors.values()))
        if isinstance(plainest, float) and math.isfinite(plainest):
            self.tolerance = max(self.tolerance, 2 * plainest)
        agreeing = []
        for peer, error in errors.items():
            with self.attempt(peer):
                if isinstance(error, Failure):
                    raise error
                self.row[f"{peer}_error"] = error
                self.require_agreement(error)
                agreeing.append(peer)
        # Against the peers that are left, a speedup might flatter graphshot.
        if self.order.times_peers and len(agreeing) == len(errors):
            self.peers = agreeing

    def measure(self, records: Records) -> None:
        if self.program:
            with self.attempt("graphshot"):
                self.time_graphshot(self.program)
        if self.worker and self.peers:
            with self.attempt("the peers"):
                self.worker.resume()
                times = self.worker.result(time.monotonic() + PEER_TIMING_SECONDS)
                self.row |= {f"{peer}_us": times[peer] for peer in self.peers}
                fastest = min(self.peers, key=times.get)
                self.row |= {"peer": fastest, "peer_us": times[fastest]}
        if "gpu_us" not in self.row:
            return
        if "peer_us" not in self.row and (recorded := records.peer(self.row)):
            self.row |= recorded | {"peer": f"recorded {recorded['peer']}"}
        if "peer_us" in self.row:
            self.row["speedup"] = self.row["peer_us"] / self.row["gpu_us"]

    def time_graphshot(self, program: Program) -> None:
        if self.job.is_tuned:
            program.flags += ["--tune", f"--tune-seconds={self.args.tune_seconds}"]
            self.compile_and_run(program, time.monotonic() + self.args.limit)
            self.require_agreement(self.row["error"], self.allowance)
        inputs = Expected(program.model).inputs(SEEDS[0])
        self.row |= program.bench("--inputs", inputs, f"--seconds={self.args.seconds}")

    def stop(self) -> None:
        if self.worker:
            self.worker.stop()


def run_wave(args: argparse.Namespace, wave: list[Job], records: Records, report: Report) -> None:
    threads, times_peers = max(1, CORES // len(wave)), args.peers == "live"
    orders = [Order(job, args.device, args.work.resolve(), times_peers, threads) for job in wave]
    contests = [Contest(args, order) for order in orders]
    pool = ThreadPoolExecutor(CORES)
    try:
        list(pool.map(Contest.build, contests))
        # Every process now sleeps, so each measurement has the machine to itself.
        for contest in sorted(contests, key=lambda contest: contest.job.is_tuned):
            if args.device != "cpu":
                contest.measure(records)
            report.add(contest.row)
            contest.stop()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for contest in contests:
            contest.stop()


def main() -> None:
    parser, records = common_parser(__doc__), Records.load()
    add = parser.add_argument
    add("jobs", nargs="*", type=Job.parse, metavar="JOB", help=f"{jobs.GRAMMAR}; or else all")
    add("--peers", choices=["live", "recorded"], default="live", help="build and time, or look up")
    add("--scale", type=positive, default=1, metavar="N", help="multiplies each job's size")
    add("--untuned", action="store_true", help="leave out the jobs that tune")
    add("--seconds", type=float, default=0.5, help="for timing each plan")
    add("--tune-seconds", type=float, default=60, metavar="SECONDS", help="for each tuned job")
    add("--wave", type=positive, default=32, metavar="N", help="the jobs in memory at once")
    args = parser.parse_args()
    named = args.jobs or map(Job.parse, records.results)
    scaled = dict.fromkeys(replace(job, size=job.size * args.scale) for job in named)
    chosen = [job for job in scaled if not (args.untuned and job.is_tuned)]
    report = Report(args.json, COLUMNS, width=24)
    for start in range(0, len(chosen), args.wave):
        run_wave(args, chosen[start : start + args.wave], records, report)
    report.finish()


if __name__ == "__main__":
    main()
