#!/usr/bin/env python3
"""Times PageRank on power-law graphs against cuSPARSE and PyTorch, and checks it against SciPy."""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse

from solvers import Solve, common_parser, example, median_us, report

EDGES_A_NODE = 16
DAMPING = 0.85
TOLERANCES = {"f64": 1e-13, "f32": 1e-6}
CHANNELS = 8


def power_law_graph(nodes: int) -> Any:
    """In-degrees have the exponent 2.1 and out-degrees 2.7, as the web's do. A tenth of the nodes
    dangle. The numbering is random, so neighbours are not near each other in memory."""
    torch.manual_seed(0)
    edges = nodes * EDGES_A_NODE

    def ends(count: int, exponent: float) -> torch.Tensor:
        ranks = torch.arange(1, count + 1, device="cuda", dtype=torch.float64)
        shares = (ranks ** (-1 / (exponent - 1))).cumsum(0)
        draws = torch.rand(2 * edges, device="cuda", dtype=torch.float64) * shares[-1]
        return torch.randperm(nodes, device="cuda")[torch.searchsorted(shares, draws)]

    keys = (ends(nodes * 9 // 10, 2.7) * nodes + ends(nodes, 2.1)).unique()
    keys = keys[torch.randperm(len(keys), device="cuda")[:edges]].sort().values.cpu().numpy()
    offsets = np.searchsorted(keys, np.arange(nodes + 1) * nodes)
    parts = (np.ones(len(keys)), (keys % nodes).astype(np.int32), offsets.astype(np.int32))
    return sparse.csr_matrix(parts, shape=(nodes, nodes))


class Chain:
    """The matrix of moves along links, for SciPy and for PyTorch."""

    def __init__(self, links: Any) -> None:
        degrees = np.diff(links.indptr)
        self.dangling = (degrees == 0).astype(np.float64)
        self.moves = links.T.tocsr()
        self.moves.data = 1 / degrees[self.moves.indices]
        parts = (self.moves.indptr, self.moves.indices, self.moves.data)
        self.resident = torch.sparse_csr_tensor(*map(torch.from_numpy, parts), links.shape).cuda()

    def ranks(self, teleport: Any, damping: float = DAMPING) -> Any:
        rank, change = teleport, np.inf
        while change > TOLERANCES["f64"] / 10:
            restart = 1 - damping + damping * (self.dangling @ rank)
            earlier, rank = rank, damping * (self.moves @ rank) + restart * teleport
            change = np.abs(rank - earlier).sum()
        return rank

    def product_us(self) -> float:
        """cuSPARSE's product alone, back to back in a CUDA graph."""
        x = torch.rand(len(self.dangling), device="cuda", dtype=torch.float64)
        y = torch.empty_like(x)
        graph = captured(
            lambda: [torch.addmv(y, self.resident, x, beta=0, out=y) for _ in range(50)]
        )
        return median_us(lambda: (graph.replay(), torch.cuda.synchronize())) / 50

    def replayed_step_us(self, teleport: Any) -> float:
        """A step as a CUDA graph, with the test on the host."""
        start, dangling = torch.from_numpy(teleport).cuda(), torch.from_numpy(self.dangling).cuda()
        rank, change = start.clone(), start.new_zeros(())

        def step() -> None:
            restart = (1 - DAMPING + DAMPING * (dangling @ rank)) * start
            later = torch.addmv(restart, self.resident, rank, alpha=DAMPING)
            torch.linalg.vector_norm(later - rank, 1, out=change)
            rank.copy_(later)

        def solve() -> int:
            rank.copy_(start)
            for steps in range(1, 5000):
                graph.replay()
                if change.item() <= TOLERANCES["f64"]:
                    return steps
            raise SystemExit("PyTorch's PageRank did not converge")

        graph = captured(step)
        return median_us(solve) / solve()


def captured(work: Callable[[], object]) -> Any:
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph


def compare(command: str, nodes: int, folder: Path) -> None:
    links = power_law_graph(nodes)
    sparse.save_npz(folder / "links.npz", links, compressed=False)
    source = example("pagerank.gsir").replace("data/links.txt", "links.npz")
    teleports = np.random.default_rng(0).random((nodes, CHANNELS))
    teleports /= teleports.sum(0)
    first = teleports[:, 0].copy()

    def prepare(name: str, dtype: str, channels: int, *flags: str) -> Solve:
        given = {
            "teleport": teleports[:, :channels],
            "damping": DAMPING,
            "tolerance": TOLERANCES[dtype],
        }
        inputs = {key: np.asarray(x, dtype.replace("f", "float")) for key, x in given.items()}
        dims = [f"--dim=N={nodes}", f"--dim=K={channels}"]
        return Solve(
            command, folder / f"{name}.gsir", source.replace("f64", dtype), [*dims, *flags], inputs
        )

    with ThreadPoolExecutor(8) as pool:
        pending = [
            pool.submit(prepare, "one", "f64", 1),
            pool.submit(prepare, "packed", "f64", CHANNELS),
            pool.submit(prepare, "single", "f32", 1),
            pool.submit(prepare, "derived", "f64", 1, "--derivative=damping"),
        ]
        chain = Chain(links)
        cases = [(first, DAMPING + step) for step in (0, 1e-5, -1e-5)] + [
            (teleports[:, -1], DAMPING)
        ]
        exact, above, below, last = pool.map(lambda case: chain.ranks(*case), cases)
        one, packed, single, derived = (each.result() for each in pending)

    def error(found: Any, expected: Any) -> float:
        return float(np.abs(found - expected).max())

    figures, slopes = one.time(), (above - below) / 2e-5
    # The matrix as CSR with values; and the teleport vector, the ranks and the next ranks.
    needed = links.nnz * 12 + nodes * 4 + 3 * first.nbytes
    held = one.plan.stat().st_size + figures["arena_bytes"] + 2 * first.nbytes
    report(
        nodes=nodes,
        edges=links.nnz,
        cusparse_us=chain.product_us(),
        pytorch_step_us=chain.replayed_step_us(first),
        error=error(one.outputs["rank"][:, 0], exact),
        memory_ratio=held / needed,
        **figures,
    )
    report(channels=CHANNELS, error=error(packed.outputs["rank"][:, -1], last), **packed.time())
    report(
        type="f32",
        error=error(single.outputs["rank"][:, 0], exact),
        greatest=exact.max(),
        **single.time(),
    )
    report(
        derivative_error=error(derived.outputs["d_rank"][:, 0], slopes),
        greatest=np.abs(slopes).max(),
    )


def main() -> None:
    parser = common_parser(__doc__)
    parser.add_argument("nodes", nargs="*", type=int, default=[10_000, 1_000_000])
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse")
    with tempfile.TemporaryDirectory() as folder:
        for nodes in arguments.nodes:
            compare(arguments.graphshot, nodes, Path(folder))


if __name__ == "__main__":
    main()
