"""Notices writes to weights that PyTorch does not count, by sampling the weights' elements."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .. import _native
from .._libraries import LIBRARIES
from .program import DTYPES, require

# For each tensor. A smaller one is read whole.
_MOST_SAMPLES = 1024

# A tensor's memory as a vector, and the indices in that vector of the elements to read.
_Sampled = tuple[Any, NDArray[np.int64]]


class Samples:
    """Remembers some elements of each weight. The weights must stay at their addresses."""

    def __init__(self, weights: Sequence[Any]) -> None:
        by_device = defaultdict(list)
        for weight in weights:
            # A weight of another type is in no plan: PyTorch reads it at each call.
            if weight.numel() and weight.dtype in DTYPES:
                by_device[weight.device].append(_choose(weight))
        self._readers = [
            _GpuReader(sampled, device.index) if device.type == "cuda" else _HostReader(sampled)
            for device, sampled in by_device.items()
        ]
        self._first = self._read(self.mark())

    def mark(self) -> list[Any]:
        """The present point in each device's queue of work."""
        return [reader.mark() for reader in self._readers]

    def are_unchanged(self, marks: list[Any]) -> bool:
        """Waits for the work that was queued before `marks`, and for none that came after."""
        return self._read(marks) == self._first

    def _read(self, marks: list[Any]) -> list[object]:
        return [reader.read(mark) for reader, mark in zip(self._readers, marks, strict=True)]


def _choose(weight: Any) -> _Sampled:
    """One element from each of many equal parts, at random, so as to favour no column."""
    require(weight.data_ptr(), "a weight has no memory of its own")
    count = min(weight.numel(), _MOST_SAMPLES)
    bounds = np.arange(count + 1) * weight.numel() // count
    chosen = np.random.default_rng(0).integers(bounds[:-1], bounds[1:])
    shape, strides = tuple(weight.shape) or (1,), np.array(weight.stride() or (1,))
    offsets = strides @ np.array(np.unravel_index(chosen, shape))
    return weight.as_strided([int(offsets.max()) + 1], [1]), offsets


def _probes(sampled: Sequence[_Sampled]) -> list[int]:
    """The elements' addresses and sizes, as sampler.cu takes them."""
    parts = [(x.data_ptr() + offsets * x.itemsize) * 16 + x.itemsize for x, offsets in sampled]
    return np.concatenate(parts).tolist()


class _HostReader:
    def __init__(self, sampled: Sequence[_Sampled]) -> None:
        self._sampled = [(x, torch.from_numpy(offsets)) for x, offsets in sampled]

    def mark(self) -> Any:
        return None

    def read(self, mark: Any) -> object:
        parts = [x.index_select(0, offsets).view(torch.uint8) for x, offsets in self._sampled]
        return torch.cat(parts).numpy().tobytes()


class _GpuReader:
    """One small kernel hashes all the elements. It has a stream, so it runs beside the model."""

    def __init__(self, sampled: Sequence[_Sampled], ordinal: int) -> None:
        plan = _native.sampler_plan(_probes(sampled), _native.gpu_arch(ordinal))
        self._runner, self._ordinal = _native.Runner.gpu(plan, ordinal), ordinal
        [(_, [(_, _, [sums])])] = self._runner.family()
        self._bytes = 8 * sums
        self._stream = torch.cuda.Stream(ordinal, priority=-1)
        library = LIBRARIES[torch.Tensor]
        assert library is not None
        self._current_handle = library.stream

    def mark(self) -> Any:
        event = torch.cuda.Event()
        event.record(_current_stream(self._ordinal, self._current_handle(self._ordinal)))
        return event

    def read(self, mark: Any) -> object:
        mark.wait(self._stream)
        sums = bytearray(self._bytes)
        self._runner.run(0, [sums], self._stream.cuda_stream, False)
        return sums


@functools.lru_cache
def _current_stream(ordinal: int, handle: int) -> Any:
    """Kept by its handle, since making a Stream would delay the model by microseconds."""
    return torch.cuda.current_stream(ordinal)
