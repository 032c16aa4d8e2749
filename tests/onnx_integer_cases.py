"""The ends of int16 and of the wide unsigned types, which the standard's cases stay far from."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from onnx_own_cases import case

NODES = """
    sum = Add(a, b) product = Mul(a, b) quotient = Div(a, b) rest = Mod<fmod = 1>(a, b)
    less = Less(a, b) most = Max(a, b) right = BitShift<direction = "RIGHT">(a, three)
    narrow = Cast<to = 1>(a) wide = Cast<to = 11>(a) truth = Cast<to = 9>(a)
    saturated = CastLike(far, a) peak = ReduceMax<keepdims = 0>(a) first, at = TopK(a, two)
    shifted = Add(a, greatest)
"""


def integer_cases() -> Iterator[Any]:
    for dtype in (np.int16, np.uint16, np.uint32, np.uint64):
        top = int(np.iinfo(dtype).max)
        a = np.array([top, top // 2 + 1, 0, 256, top - 1], dtype)
        b = np.array([3, top, 1, top // 2 + 1, top], dtype)
        outputs = {
            "sum": a + b,
            "product": a * b,
            "quotient": a // b,
            "rest": a % b,
            "less": a < b,
            "most": np.maximum(a, b),
            "right": a >> dtype(3),
            "narrow": a.astype(np.float32),
            "wide": a.astype(np.float64),
            "truth": a != 0,
            "saturated": np.array([top, 7], dtype),
            "peak": np.array(top, dtype),
            "first": a[[0, 4]],
            "at": np.array([0, 4]),
            "shifted": a + dtype(top),
        }
        inputs = {"a": a, "b": b, "far": np.array([1e30, 7.9], np.float32)}
        constants = {"three": np.array(3, dtype), "two": np.array([2]), "greatest": a[0, ...]}
        yield case(f"ends_of_{dtype.__name__}", NODES, inputs, outputs, constants)
