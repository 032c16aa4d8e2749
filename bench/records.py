"""recorded.json: the last result of each job on the scoreboard, and the fastest peers on each GPU."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

from harness import Row

FILE = Path(__file__).with_name("recorded.json")
KEPT = ("work", "device", "kernel_nodes", "arena_bytes", "gpu_us", "wall_p50_us", "cold_us")


@dataclass
class Records:
    # By job, in the order of the manual's table.
    results: dict[str, Row]
    # `peer` and `peer_us`, by device and then by work.
    peers: dict[str, dict[str, Row]]

    @classmethod
    def load(cls) -> Records:
        return cls(**json.loads(FILE.read_text()))

    def save(self) -> None:
        FILE.write_text(json.dumps(vars(self), indent=1) + "\n")

    def peer(self, row: Row) -> Row:
        """The peer that did the row's work on the same kind of GPU. It is empty if none did."""
        return self.peers.get(row["device"], {}).get(row["work"], {})

    def add(self, row: Row) -> None:
        """Takes a row of the scoreboard that has a time. A peer replaces only a slower one."""
        row = {key: round(x, 1) if isinstance(x, float) else x for key, x in row.items()}
        self.results[row["job"]] = {key: row[key] for key in KEPT}
        if row.get("peer_us", float("inf")) < self.peer(row).get("peer_us", float("inf")):
            peer = {"peer": row["peer"], "peer_us": row["peer_us"]}
            self.peers.setdefault(row["device"], {})[row["work"]] = peer
