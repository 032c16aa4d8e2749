"""A PyTorch network as an ONNX file, by either of PyTorch's exporters."""

from __future__ import annotations

import contextlib
import importlib.util
import io
import shutil
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

EXPORTERS = ("legacy", "dynamo")


def unavailable(exporter: str) -> str | None:
    """Why an exporter cannot run here, if it cannot."""
    if exporter == "dynamo" and importlib.util.find_spec("onnxscript") is None:
        return "the dynamo exporter needs onnxscript: pip install onnxscript"
    return None


def write_onnx(
    network: nn.Module, inputs: dict[str, Tensor], outputs: Sequence[str], exporter: str, path: Path
) -> None:
    if reason := unavailable(exporter):
        raise RuntimeError(reason)
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=path.parent) as staging,
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        torch.onnx.export(
            network,
            tuple(inputs.values()),
            str(Path(staging, path.name)),
            input_names=list(inputs),
            output_names=list(outputs),
            dynamo=exporter == "dynamo",
        )
        # The model comes last, so that it is never there without its external data.
        for file in sorted(Path(staging).iterdir(), key=lambda file: file.name == path.name):
            shutil.move(file, path.parent / file.name)
