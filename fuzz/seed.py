#!/usr/bin/env python3
"""Fills fuzz/corpus with valid files for each target to start from."""

from __future__ import annotations

import argparse
import gzip
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import sparse

ROOT = Path(__file__).resolve().parent.parent
MOST_BYTES = 16384


def programs(scratch: Path, graphshot: str) -> Iterator[bytes]:
    texts = [path.read_text() for path in ROOT.glob("examples/*.gsir")]
    for path in [*ROOT.glob("*/tests/**/*.rs"), *ROOT.glob("tests/**/*.rs")]:
        texts += re.findall(r'"((?:fn|graph) [^"]*\})"', path.read_text())
    for model in sorted(scratch.glob("*/model.onnx")):
        command = [graphshot, "compile", str(model), "--emit", "ir"]
        texts.append(subprocess.run(command, capture_output=True, text=True, check=False).stdout)
    for text in texts:
        yield re.sub(r"\b[NTK]\b", "4", re.sub("#.*", "", text)).encode()


def plan_headers(scratch: Path, graphshot: str) -> Iterator[bytes]:
    for name in ["attention", "block", "decode", "diamond", "early_exit", "jacobi"]:
        text = (ROOT / f"examples/{name}.gsir").read_text()
        (scratch / "a.gsir").write_text(re.sub(r"\b[NT]\b", "4", text))
        flags = ["--arch", "sm_90a", "--precision", "f16", "-o", str(scratch / "a.shot")]
        subprocess.run([graphshot, "compile", scratch / "a.gsir", *flags], check=True)
        plan = (scratch / "a.shot").read_bytes()
        header = json.loads(plan[40:][: int.from_bytes(plan[32:40], "little")])
        for module in header["modules"]:
            module["cubin"], module["ptx"] = {"start": 0, "end": 8}, {"start": 8, "end": 16}
        header["constants"] = {"start": 0, "end": 1 << 17}
        yield json.dumps(header, separators=(",", ":")).encode()


def tunings() -> Iterator[bytes]:
    yield (ROOT / "docs/tuning.md").read_bytes().split(b"```text\n")[1].split(b"```")[0]


def tensors(scratch: Path) -> Iterator[bytes]:
    for dtype in ["<f4", ">f8", "<f2", ">i4", "<i8", "u1", "?"]:
        x = np.arange(6).reshape(2, 3).astype(dtype)
        np.save(scratch / "c.npy", x)
        np.save(scratch / "fortran.npy", x.T)
        np.savez(scratch / "stored.npz", x=x, y=x[0])
        np.savez_compressed(scratch / "compressed.npz", x=x)
        yield from (path.read_bytes() for path in scratch.glob("*.np?"))
    table = b'{"x":{"dtype":"BF16","shape":[2,1],"data_offsets":[0,4]},"__metadata__":{"a":"b"}}'
    yield len(table).to_bytes(8, "little") + table + bytes(4)


def matrices(scratch: Path) -> Iterator[bytes]:
    for path in ROOT.glob("examples/data/*"):
        yield from (path.read_bytes(), gzip.compress(path.read_bytes()))
    yield b'\xef\xbb\xbf"source","target"\r\n0,1\r\n'
    for layout in ["csr", "csc", "coo"]:
        for compressed in [False, True]:
            sparse.save_npz(scratch / "a.npz", sparse.eye(3, 4, format=layout), compressed)
            yield (scratch / "a.npz").read_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--graphshot", default=shutil.which("graphshot") or "target/debug/graphshot"
    )
    graphshot = parser.parse_args().graphshot
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        subprocess.run([sys.executable, ROOT / "tests/onnx_cases.py", scratch], check=True)
        seeds = {
            "ir_text": programs(scratch, graphshot),
            "onnx": (path.read_bytes() for path in scratch.glob("*/model.onnx")),
            "plan": plan_headers(scratch, graphshot),
            "tuning": tunings(),
            "tensors": tensors(scratch),
            "sparse": matrices(scratch),
        }
        for target, files in seeds.items():
            corpus = ROOT / "fuzz/corpus" / target
            corpus.mkdir(parents=True, exist_ok=True)
            for index, contents in enumerate(files):
                if len(contents) <= MOST_BYTES:
                    (corpus / f"seed-{index}").write_bytes(contents)


if __name__ == "__main__":
    main()
