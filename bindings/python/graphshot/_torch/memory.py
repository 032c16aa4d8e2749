"""The memory that graphs write in place: which it is, and whether other arguments share it."""

import functools
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import torch


class _Written:
    """The storages that any graph has written. No graph takes a weight from one."""

    def __init__(self) -> None:
        self._storages: weakref.WeakSet[Any] = weakref.WeakSet()
        self.revision = 0

    def add(self, tensors: Iterable[Any]) -> None:
        for tensor in tensors:
            if tensor not in self:
                self._storages.add(tensor.untyped_storage())
                self.revision += 1

    def __contains__(self, tensor: Any) -> bool:
        return tensor.layout == torch.strided and tensor.untyped_storage() in self._storages


WRITTEN = _Written()


class Overlaps:
    """A graph is traced as if its arguments were apart, which matters if it writes one of them."""

    def __init__(self, arguments: Sequence[Any], written: Sequence[int]) -> None:
        self._lengths = {at: n for at, x in enumerate(arguments) if (n := _bytes_spanned(x))}
        self._written = set(written)
        # PyTorch reuses its memory, so the same addresses come again and again.
        self._find_at = functools.lru_cache(16)(self._sweep)

    def find(self, arguments: Sequence[Any]) -> tuple[int, int] | None:
        """The positions of a written argument and of another in its range of memory."""
        return self._find_at(tuple([arguments[at].data_ptr() for at in self._lengths]))

    def _sweep(self, addresses: tuple[int, ...]) -> tuple[int, int] | None:
        ends: dict[int, int] = {}
        for start, at in sorted(zip(addresses, self._lengths, strict=True)):
            ends = {other: end for other, end in ends.items() if end > start}
            for other in ends:
                if self._written & {at, other}:
                    return (at, other) if at in self._written else (other, at)
            ends[at] = start + self._lengths[at]
        return None


def _bytes_spanned(x: Any) -> int:
    if not isinstance(x, torch.Tensor) or x.layout != torch.strided or not x.numel():
        return 0
    last = sum((extent - 1) * stride for extent, stride in zip(x.shape, x.stride(), strict=True))
    return (last + 1) * x.itemsize
