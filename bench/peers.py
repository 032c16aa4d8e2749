"""PyTorch at its fastest: frozen, autotuned by cuDNN, and inside a CUDA graph."""

from __future__ import annotations

import contextlib
import fcntl
import multiprocessing
import os
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import models
from attention import Vit
from harness import Tensors, progress
from models import Spec
from workers import Failure

PEERS = ("compile", "script")
LAYOUTS = {"channels-last": torch.channels_last, "contiguous": torch.contiguous_format}
LONG_TURN_SECONDS = 5
# TorchScript's fuser nests a conditional for each part of a concatenation, and stalls on many.
MOST_FUSED_PARTS = 8
DTYPES = {"f32": torch.float32, "tf32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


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


def network(spec: Spec, precision: str, device: str, layout: str = "channels-last") -> nn.Module:
    torch.set_num_threads(2)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    model = models.build(spec).to(device, DTYPES[precision])
    if isinstance(model, Vit):
        model.drop_mask()
    return model.to(memory_format=LAYOUTS[layout])  # type: ignore[call-overload]


def arguments(
    spec: Spec, precision: str, device: str, seed: int, layout: str = "channels-last"
) -> list[Tensor]:
    """The inputs, already in the network's type and layout."""

    def place(name: str, x: Tensor) -> Tensor:
        x = x.to(device, DTYPES[precision] if x.is_floating_point() else x.dtype)
        return x.contiguous(memory_format=LAYOUTS[layout]) if name == "image" else x

    return [place(name, x) for name, x in models.sample(spec, seed).items()]


def named(spec: Spec, result: Tensor | Sequence[Tensor]) -> Tensors:
    results = [result] if isinstance(result, Tensor) else result
    return {
        name: y.float().cpu().numpy() for name, y in zip(models.ZOO[spec.name].outputs, results)
    }


def eager(spec: Spec, precision: str, device: str, seeds: Sequence[int]) -> list[Tensors]:
    model = network(spec, precision, device)
    return [named(spec, model(*arguments(spec, precision, device, seed))) for seed in seeds]


def compiled(model: nn.Module, inputs: list[Tensor], device: str, work: Path) -> Callable[..., Any]:
    """`torch.compile` with freezing. It compiles beside others, and takes its turn to run."""
    from torch._inductor import config
    from torch._inductor.compile_fx import compile_fx

    config.freezing = True
    # A cache of keys and values makes Dynamo specialise one function for each layer.
    torch._dynamo.config.recompile_limit = 256
    is_tuned = False

    def inductor_in_turn(graph: torch.fx.GraphModule, examples: list[Tensor]) -> Callable[..., Any]:
        code: Any = compile_fx(graph, examples)

        def run(*args: Any) -> Any:
            if is_tuned:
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


def scripted(model: nn.Module, inputs: list[Tensor], device: str, work: Path) -> Callable[..., Any]:
    with warnings.catch_warnings(action="ignore"):
        with gpu_turn(work):
            traced = torch.jit.trace(model, tuple(inputs), check_trace=False)
            wait_for(device)
        # Its nodes last only as long as the graph is held.
        graph = traced.inlined_graph
        joins = graph.findAllNodes("aten::cat")
        if any(join.inputsAt(0).node().inputsSize() > MOST_FUSED_PARTS for join in joins):
            progress(f"{multiprocessing.current_process().name} runs without its fuser")
            torch._C._jit_set_texpr_fuser_enabled(False)
        return torch.jit.optimize_for_inference(traced)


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
        # TorchScript goes on optimizing for the first few calls.
        for _ in range(4):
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


def steps(
    peers: list[str],
    layout: str,
    spec: Spec,
    precision: str,
    device: str,
    seed: int,
    work: Path,
    threads: int,
) -> Iterator[dict[str, Any]]:
    """Yields each peer's outputs for the seed's input, or its failure; and then their times.

    They share a process, so that cuDNN's slow search for each convolution is made once.
    """
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(work / "inductor")
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(threads)
    from torch._inductor import config

    config.compile_threads = threads
    model = network(spec, precision, device, layout)
    # This comes before the first convolution, whose algorithm PyTorch keeps for good.
    torch.backends.cudnn.benchmark = True
    load_libraries(precision, device)
    graphs, in_use = {}, []

    def build(peer: str) -> Tensors:
        # It is built on another input, so the check also shows that a replay reads the current one.
        inputs = arguments(spec, precision, device, seed + 1, layout)
        function = (compiled if peer == "compile" else scripted)(model, inputs, device, work)
        fresh = arguments(spec, precision, device, seed, layout)
        if device == "cpu":
            return named(spec, function(*fresh))
        with gpu_turn(work):
            graphs[peer], result = captured(lambda: function(*inputs))
            in_use.append((function, inputs, result))
            for old, new in zip(inputs, fresh):
                old.copy_(new)
            graphs[peer].replay()
            return named(spec, result)

    outputs: dict[str, Tensors | Failure] = {}
    for peer in peers:
        multiprocessing.current_process().name = f"{spec}'s {peer}"
        try:
            outputs[peer] = build(peer)
            progress(f"{spec}'s {peer} is built")
        except Exception as error:  # noqa: BLE001 - whatever it is, the other peer may still work
            outputs[peer] = Failure.of(error)
    yield outputs
    yield {peer: replay_time(graph) for peer, graph in graphs.items()}
