"""Other libraries' GPU arrays. None of these libraries is imported unless the caller has."""

import math
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from . import _host
from ._native import BadInputError, Runner
from ._port import ARRAY_DTYPES, Port

# DLPack's kinds of device for a GPU's own memory, and for managed memory.
_DLPACK_CUDA = (2, 13)
# DLPack has no stream 0; this is the default one.
_DEFAULT_STREAM = 1
ALIGNMENT = 16

Family = list[tuple[list[Port], list[Port]]]
Shortcut = Callable[[Mapping[str, Any]], list[Any] | None]


class Library:
    """Any library that speaks DLPack. Its arrays must be right as they are."""

    frees_in_stream_order = False
    """Whether its memory can be let go while work on its current stream still uses it."""

    def gpu_of(self, array: Any) -> int | None:
        kind, ordinal = array.__dlpack_device__()
        return int(ordinal) if kind in _DLPACK_CUDA else None

    def stream(self, ordinal: int) -> int:
        return 0

    def conform(self, array: Any, port: Port) -> Any:
        """The array in the port's type, contiguous and aligned. It is copied only if it is not."""
        return array

    def lend(self, array: Any, stream: int) -> object:
        """A capsule, with the array's pending work ordered before what follows on `stream`."""
        try:
            return array.__dlpack__(stream=stream or _DEFAULT_STREAM, max_version=(1, 0))
        except TypeError:
            return array.__dlpack__(stream=stream or _DEFAULT_STREAM)

    def lend_in_order(self, array: Any, stream: int) -> object:
        """The same, where `stream` is the library's own current one."""
        return self.lend(array, stream)

    def outputs(
        self, runner: Runner, member: int, ports: list[Port], ordinal: int, stream: int
    ) -> tuple[list[Any], list[Any]]:
        """New arrays, and the operands that stand for them."""
        arrays = [runner.allocate(member, index) for index in range(len(ports))]
        return arrays, arrays

    def finish(self, arrays: list[Any]) -> list[Any]:
        return arrays

    def shortcut(self, runner: Runner, family: Family, ordinal: int) -> Shortcut | None:
        """A quicker call, which returns None unless all inputs are the library's and fit as they are."""
        return None


class _Torch(Library):
    frees_in_stream_order = True

    def __init__(self, torch: Any) -> None:
        self._torch, self._capsule = torch, torch.utils.dlpack.to_dlpack
        self._dtypes = {name: getattr(torch, name) for name in ARRAY_DTYPES.values()}
        # The public way builds a Stream object, which costs microseconds.
        self._stream = getattr(
            torch._C,
            "_cuda_getCurrentRawStream",
            lambda n: torch.cuda.current_stream(n).cuda_stream,
        )

    def gpu_of(self, array: Any) -> int | None:
        return array.get_device() if array.is_cuda else None

    def stream(self, ordinal: int) -> int:
        return self._stream(ordinal)

    def conform(self, array: Any, port: Port) -> Any:
        dtype = self._dtypes[port.dtype]
        if array.layout is not self._torch.strided:
            array = array.to_dense()
        if array.dtype is not dtype:
            array = _host.convert(array, port, dtype, lambda own, to: own.to(to))
        if not array.is_contiguous() or array.data_ptr() % ALIGNMENT or array.is_neg():
            array = array.clone(memory_format=self._torch.contiguous_format)
        return array

    def lend(self, array: Any, stream: int) -> object:
        return super().lend(array.detach(), stream)

    def lend_in_order(self, array: Any, stream: int) -> object:
        return self._capsule(array)

    def outputs(
        self, runner: Runner, member: int, ports: list[Port], ordinal: int, stream: int
    ) -> tuple[list[Any], list[Any]]:
        arrays = [self._allocator(port, ordinal)() for port in ports]
        return arrays, list(map(self._capsule, arrays))

    def _allocator(self, port: Port, ordinal: int) -> Callable[[], Any]:
        torch, shape, dtype = self._torch, port.shape, self._dtypes[port.dtype]
        # Inductor's own way skips the dispatcher, but can only use the current GPU.
        direct = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)
        if direct and torch.cuda.device_count() == 1:
            strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
            return partial(direct, shape, strides, dtype)
        return partial(torch.empty, shape, dtype=dtype, device=torch.device("cuda", ordinal))

    def shortcut(self, runner: Runner, family: Family, ordinal: int) -> Shortcut:
        names = [port.name for port in family[0][0]]
        allocators = [[self._allocator(port, ordinal) for port in ports] for _, ports in family]
        tensor, capsule, stream = self._torch.Tensor, self._capsule, self._stream

        def call(feed: Mapping[str, Any]) -> list[Any] | None:
            operands = []
            for name in names:
                value = feed.get(name)
                if (
                    value is None
                    or type(value) is not tensor
                    or not value.is_cuda
                    or value.is_neg()
                ):
                    return None
                try:
                    operands.append(capsule(value))
                except (BufferError, RuntimeError):
                    return None
            if (member := runner.member_for(operands)) is None:
                return None
            results = [allocate() for allocate in allocators[member]]
            operands += map(capsule, results)
            runner.run(member, operands, stream(ordinal), True)
            return results

        return call


class _CuPy(Library):
    frees_in_stream_order = True

    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy

    def stream(self, ordinal: int) -> int:
        return int(self._cupy.cuda.get_current_stream(ordinal).ptr)

    def conform(self, array: Any, port: Port) -> Any:
        dtype = _numpy_dtype(port)
        if array.dtype != dtype:
            array = _host.convert(array, port, dtype, lambda own, to: own.astype(to))
        if not array.flags.c_contiguous or array.data.ptr % ALIGNMENT:
            array = array.copy(order="C")
        return array

    def outputs(
        self, runner: Runner, member: int, ports: list[Port], ordinal: int, stream: int
    ) -> tuple[list[Any], list[Any]]:
        with self._cupy.cuda.Device(ordinal):
            arrays = [self._cupy.empty(port.shape, _numpy_dtype(port)) for port in ports]
            return arrays, [self.lend(array, stream) for array in arrays]


class _Jax(Library):
    """Its arrays cannot be written, so results are in graphshot's memory, which JAX adopts."""

    def __init__(self, jax: Any) -> None:
        self._jax = jax

    def conform(self, array: Any, port: Port) -> Any:
        dtype = _numpy_dtype(port)
        if array.dtype == dtype:
            return array
        with self._jax.enable_x64():
            return _host.convert(array, port, dtype, lambda own, to: own.astype(to))

    def finish(self, arrays: list[Any]) -> list[Any]:
        # JAX would otherwise cut 64-bit results to 32 bits.
        with self._jax.enable_x64():
            return [self._jax.numpy.from_dlpack(array) for array in arrays]


def _numpy_dtype(port: Port) -> np.dtype[Any]:
    try:
        return np.dtype(port.dtype)
    except TypeError:
        raise BadInputError(f"`{port.name}` is {port.dtype}, which needs ml_dtypes") from None


class _ByType(dict[type, Library | None]):
    """The library of each type of array, or None if that type is always on the host."""

    def __init__(self) -> None:
        self._known: dict[str, Library] = {}

    def __missing__(self, kind: type) -> Library | None:
        self[kind] = library = self._find(kind)
        return library

    def _find(self, kind: type) -> Library | None:
        if issubclass(kind, np.ndarray) or not hasattr(kind, "__dlpack__"):
            return None
        known = [("torch", "Tensor", _Torch), ("cupy", "ndarray", _CuPy), ("jax", "Array", _Jax)]
        for name, array, library in known:
            module = sys.modules.get(name)
            if module and issubclass(kind, getattr(module, array)):
                return self._known.setdefault(name, library(module))
        return Library()


LIBRARIES = _ByType()
