"""The process of a job that is written in PyTorch: its export, its right outputs and its peers."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

import peers
import quantizing
from expected import SEEDS, Expected
from exporting import write_onnx
from harness import Tensors, save
from jobs import Order, Source
from workers import Failure
from workloads import WORKLOADS, Workload


def write_source(order: Order, workload: Workload) -> Source:
    """Exports the network, and records its outputs in f32, or in f64 for a job in f64."""
    precision, states = order.job.precision, workload.states
    mode = order.job.quantizing
    if mode in quantizing.WEIGHTS:
        quantizing.round_weights(workload.network, quantizing.WEIGHTS[mode])
    if precision == "f64" or (precision == "f16" and workload.has_half_inputs):
        workload.convert(peers.DTYPES[precision])
    path, next_states = order.folder / "model.onnx", [f"next_{name}" for name in states]
    outputs = [*workload.outputs, *next_states]
    write_onnx(workload.network, workload.inputs, outputs, workload.exporter, path)

    expected, exact = Expected(path), "f64" if precision == "f64" else "f32"
    save(expected.inputs(SEEDS[0]), {name: x.numpy() for name, x in workload.inputs.items()})
    network = peers.placed(workload.network, exact, order.device)
    # Contiguous, so that cuDNN does not keep these untuned algorithms for a peer in f32.
    inputs = [x.contiguous() for x in peers.arguments(workload.inputs, exact, order.device)]
    save(expected.outputs(SEEDS[0]), peers.named(workload.outputs, network(*inputs)))

    flags = [f"--state={name}={next_name}" for name, next_name in zip(states, next_states)]
    if mode and mode not in quantizing.WEIGHTS:
        flags += [f"--precision={mode}", f"--calibrate={expected.inputs(SEEDS[0])}"]
        flags += [f"--calibrate-tolerance={quantizing.ALLOWANCE}"]
        return Source(path, flags, workload.tolerance, quantizing.ALLOWANCE)
    flags += [f"--weights={quantizing.WEIGHTS[mode]}"] if mode else []
    flags += [f"--precision={precision}"] if precision != exact else []
    return Source(path, flags, workload.tolerance)


def steps(order: Order) -> Iterator[Any]:
    """The peers share a process, so that cuDNN's slow search for each convolution is made once."""
    job, device = order.job, order.device
    multiprocessing.current_process().name = str(job)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(order.work / "inductor")
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(order.threads)
    from torch._inductor import config

    config.compile_threads = order.threads
    torch.set_num_threads(order.threads)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    if device != "cpu" and not torch.cuda.is_available():
        raise Failure("PyTorch sees no GPU. Add --device cpu to check the outputs without one")
    workload = WORKLOADS[job.name](job.size)
    workload.network.eval()
    source = write_source(order, workload)
    yield source

    network = peers.placed(workload.network, job.precision, device)
    network = network.to(memory_format=torch.channels_last)
    inputs = peers.arguments(workload.inputs, job.precision, device)
    is_captured = order.times_peers and device != "cpu"
    if is_captured:
        # This comes before the first convolution, whose algorithm PyTorch keeps for good.
        torch.backends.cudnn.benchmark = True
        peers.load_libraries(job.precision, device)
    graphs, in_use = {}, []

    def outputs_of(peer: str, function: Callable[..., Tensor]) -> Tensors:
        if not is_captured:
            return peers.named(workload.outputs, function(*inputs))
        with peers.gpu_turn(order.work):
            graphs[peer], result = peers.captured(lambda: function(*inputs))
            in_use.append((function, result))
            # So the check is of what a replay writes.
            for output in peers.listed(result):
                output.zero_()
            graphs[peer].replay()
            return peers.named(workload.outputs, result)

    builders: dict[str, Callable[[], Any]] = {"eager": lambda: network}
    # Dynamo does not trace recurrent layers.
    if order.times_peers and not any(isinstance(part, nn.RNNBase) for part in network.modules()):
        # Coordinate descent is how gpt-fast gets its matrix-vector kernels for a step on a cache.
        descends = bool(workload.states)
        builders["compile"] = lambda: peers.compiled(network, inputs, device, order.work, descends)
    errors: dict[str, float | Failure] = {}
    for peer, build in builders.items():
        try:
            errors[peer] = Expected(source.model).error(outputs_of(peer, build()), SEEDS[0])
        except Exception as error:  # noqa: BLE001 - whatever it is, the other peer may still work
            errors[peer] = Failure.of(error)
    yield errors
    yield {peer: peers.replay_time(graph) for peer, graph in graphs.items()}
