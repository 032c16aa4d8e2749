"""PyTorch at its fastest: frozen, autotuned by cuDNN, and inside a CUDA graph."""

from __future__ import annotations

import contextlib
import fcntl
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from harness import Tensors, progress

LONG_TURN_SECONDS = 5
DTYPES = {
    "f64": torch.float64,
    "f32": torch.float32,
    "tf32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
}


@contextlib.contextmanager
def gpu_turn(work: Path) -> Iterator[None]:
    """One process at a time. Autotuners choose badly on a GPU that others are using."""
    with (work / "gpu.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        start = time.monotonic()
        yield
        if (held := time.monotonic() - start) > LONG_TURN_SECONDS:
            progress(f"{multiprocessing.current_process().name} held the GPU for {held:.0f} s")


def wait_for(device: str) -> None:
    if device != "cpu":
        torch.cuda.synchronize()


def placed(model: nn.Module, precision: str, device: str) -> nn.Module:
    """Converts the model itself, and sets PyTorch's arithmetic to suit the precision."""
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    if prepare := getattr(model, "prepare_as_peer", None):
        prepare()
    return model.to(device, DTYPES[precision])


def arguments(inputs: dict[str, Tensor], precision: str, device: str) -> list[Tensor]:
    """Copies of the inputs, in the network's type. An image is channels-last."""

    def place(name: str, x: Tensor) -> Tensor:
        x = x.to(device, DTYPES[precision] if x.is_floating_point() else x.dtype, copy=True)
        return x.contiguous(memory_format=torch.channels_last) if name == "image" else x

    return [place(name, x) for name, x in inputs.items()]


def listed(result: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    return [result] if isinstance(result, Tensor) else result


def named(names: Sequence[str], result: Tensor | Sequence[Tensor]) -> Tensors:
    widened = (y.to(torch.promote_types(y.dtype, torch.float32)) for y in listed(result))
    return {name: y.cpu().numpy() for name, y in zip(names, widened)}


def compiled(
    model: nn.Module, inputs: list[Tensor], device: str, work: Path, descends: bool
) -> Callable[..., Any]:
    """`torch.compile` with freezing. It compiles beside others, and takes its turn to run.

    If it `descends`, it tunes by coordinate descent. That is mostly compiling, so it takes no turn.
    """
    from torch._inductor import config
    from torch._inductor.compile_fx import compile_fx

    # Dynamo must see this too. As an option of `torch.compile` it reaches only Inductor, which
    # then gets the weights as inputs, and has nothing to freeze.
    config.freezing = True
    config.coordinate_descent_tuning = descends
    # A cache of keys and values makes Dynamo specialise one function for each layer.
    torch._dynamo.config.recompile_limit = 256
    is_tuned = False

    def inductor_in_turn(graph: torch.fx.GraphModule, examples: list[Tensor]) -> Callable[..., Any]:
        code: Any = compile_fx(graph, examples)

        def run(*args: Any) -> Any:
            if is_tuned or descends:
                return code(*args)
            with gpu_turn(work):
                results = code(*args)
                wait_for(device)
                return results

        return run

    function = torch.compile(model, backend=inductor_in_turn, dynamic=False)
    function(*inputs)
    is_tuned = True
    return function


def load_libraries(precision: str, device: str) -> None:
    """cuDNN and cuBLAS take seconds to load, which need not be spent in anyone's turn."""
    x = torch.ones(8, 8, 5, 5, dtype=DTYPES[precision], device=device)
    x = x.contiguous(memory_format=torch.channels_last)
    (torch.conv2d(x, x, padding=2) @ x).cpu()


def captured(function: Callable[[], Any]) -> tuple[torch.cuda.CUDAGraph, Any]:
    """A graph of `function`, and the result that each replay writes."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        # Libraries allocate and autotune in their first calls, which a capture forbids.
        for _ in range(3):
            function()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        result = function()
    return graph, result


def replay_time(graph: torch.cuda.CUDAGraph) -> float:
    """Microseconds a replay, by device events over back-to-back replays: the median of 7 rounds."""

    def mean_of(replays: int) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(replays):
            graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1000 / replays

    replays = max(10, round(40_000 / mean_of(20)))
    mean_of(replays)
    return statistics.median(mean_of(replays) for _ in range(7))
