#!/usr/bin/env python3
"""Adds the scoreboard's results to recorded.json, and writes the manual's table and charts from it."""

from __future__ import annotations

import argparse
import json
import re
from pathlib import Path

import chart
from harness import ROOT, Row
from records import Records

PAGE = ROOT / "docs/performance.md"
HEADINGS = [
    "Job",
    "GPU",
    "Kernels",
    "Arena, MB",
    "graphshot",
    "Wall",
    "Cold",
    "Peer",
    "Peer's time",
    "Speedup",
]
README_MODELS = {
    "resnet18:1:tuned": "ResNet-18",
    "resnet50:1:tuned": "ResNet-50",
    "mobilenet_v2:1:tuned": "MobileNetV2",
    "minilm:1:tuned": "MiniLM-L6",
    "bert:1:tuned": "BERT-base",
    "vit:1:tuned": "ViT-B/16",
}


def card(row: Row) -> str:
    """`H100`, for an `NVIDIA H100 80GB HBM3`."""
    return re.sub(r"^NVIDIA | \d+GB.*", "", row["device"])


def table(rows: dict[str, Row]) -> str:
    def figure(row: Row, key: str, unit: float = 1) -> str:
        if key not in row:
            return "-"
        value = row[key] / unit
        return f"{value:.3g}" if value < 100 else f"{value:,.0f}"

    lines = [HEADINGS]
    for job, row in rows.items():
        sizes = [figure(row, "kernel_nodes"), figure(row, "arena_bytes", 1e6)]
        times = [figure(row, key) for key in ("gpu_us", "wall_p50_us", "cold_us")]
        peer = [row.get("peer", "-"), figure(row, "peer_us"), figure(row, "speedup")]
        lines.append([f"`{job}`", card(row), *sizes, *times, *peer])
    head, *body = (f"| {' | '.join(cells)} |\n" for cells in lines)
    return "".join([head, "|---" * len(HEADINGS) + "|\n", *body])


def write_manual(records: Records) -> None:
    rows = {job: row | records.peer(row) for job, row in records.results.items()}
    for row in rows.values():
        if "gpu_us" in row and "peer_us" in row:
            row["speedup"] = row["peer_us"] / row["gpu_us"]
    old_table = re.compile(rf"^\| {HEADINGS[0]} \| {HEADINGS[1]} .*\n(\|.*\n)*", re.MULTILINE)
    page, count = old_table.subn(lambda _: table(rows), PAGE.read_text())
    if count != 1:
        raise SystemExit(f"{PAGE} must have one table that starts with Job and GPU")
    PAGE.write_text(page)

    speedups = {job: row["speedup"] for job, row in rows.items() if "speedup" in row}
    title = "The peer's time over graphshot's"
    PAGE.with_name("scoreboard.svg").write_text(chart.speedups(title, speedups))
    shown = {label: rows[job] for job, label in README_MODELS.items() if job in speedups}
    times = {label: (row["gpu_us"], row["peer_us"]) for label, row in shown.items()}
    cards = " or ".join(sorted(set(map(card, shown.values()))))
    title = f"One replay at batch 1 in f16, on an {cards}"
    PAGE.with_name("latency.svg").write_text(chart.latencies(title, times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="*", type=Path, help="what `scoreboard.py --json` wrote")
    records = Records.load()
    for path in parser.parse_args().results:
        try:
            for row in json.loads(path.read_text()):
                if "gpu_us" in row:
                    records.add(row)
                else:
                    print(f"{row['job']} has no time, so its record stays as it was")
        except (OSError, ValueError, KeyError, TypeError) as error:
            parser.error(f"{path} does not hold the scoreboard's results: {error!r}")
    records.save()
    write_manual(records)


if __name__ == "__main__":
    main()
