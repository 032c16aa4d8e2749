"""Times calls from Python on a GPU: against Rust's, and through torch.compile against Inductor's.

It needs the graphshot package, PyTorch and torchvision. All times are medians by the host's clock,
of one call and the wait for its result.
"""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torchvision

import graphshot

BLOCK = Path(__file__).resolve().parent.parent / "examples/block.gsir"


def median_us(call: Callable[[], object], seconds: float = 1.0) -> float:
    stream = torch.cuda.current_stream()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < 100:
        # A caller holds one result while it gets the next, so their addresses alternate.
        _result = call()
        stream.synchronize()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def overhead() -> None:
    session = graphshot.compile(BLOCK, dims={"N": 1}, precision="f16", device="cuda")
    with tempfile.TemporaryDirectory() as folder:
        session.save(plan := f"{folder}/block.shot")
        command = [sys.executable, "-m", "graphshot", "bench", plan, "--json"]
        rust = json.loads(subprocess.check_output(command))["wall_p50_us"]
    x = torch.randn(session.get_inputs()[0].shape, device="cuda")
    python = median_us(lambda: session.run(None, {"x": x}))
    print(f"block.gsir: Rust {rust:.1f} µs, Python {python:.1f} µs, added {python - rust:.1f} µs")


def resnet50(**how: Any) -> Callable[[], object]:
    """A call of ResNet-50 in f16 at batch 1, compiled and checked against f32."""
    torch.manual_seed(0)
    model, x = torchvision.models.resnet50().eval(), torch.randn(1, 3, 224, 224)
    # Random weights would otherwise grow past what f16 holds.
    for name, parameter in model.named_parameters():
        if name.endswith("bn3.weight"):
            parameter.fill_(0.2)
    expected = model(x).cuda()
    model = model.to("cuda", torch.float16, memory_format=torch.channels_last)
    image = x.to("cuda", torch.float16, memory_format=torch.channels_last)
    if how.get("backend") == "graphshot":
        # Each gets the layout that it is fastest with.
        image = image.contiguous()
    compiled = torch.compile(model, **how)
    for _ in range(3):
        error = ((compiled(image) - expected).norm() / expected.norm()).item()
        if not error < 2e-2:
            sys.exit(f"with {how}, the relative error is {error}")
    return lambda: compiled(image)


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    overhead()
    with torch.no_grad():
        ours = median_us(resnet50(backend="graphshot"))
        print(f"ResNet-50 through graphshot: {ours:.0f} µs")
        torch.compiler.reset()
        frozen = median_us(resnet50(backend="graphshot", options={"frozen_weights": True}))
        print(f"With frozen_weights: {frozen:.0f} µs, so the check adds {ours - frozen:.1f} µs")
        torch.compiler.reset()
        theirs = median_us(resnet50(mode="reduce-overhead"))
    print(f"ResNet-50 with reduce-overhead: {theirs:.0f} µs, {theirs / ours:.2f} times as long")
