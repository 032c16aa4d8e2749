"""Arrays in host memory, which cross to the native code as bytes."""

import math
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._native import BadInputError
from ._port import Port


def convert(array: Any, port: Port, dtype: Any, cast: Callable[[Any, Any], Any]) -> Any:
    """Any library's array in another type, if that changes none of its values."""
    converted = cast(array, dtype)
    back = cast(converted, array.dtype)
    # An integer that wraps on its way out wraps back, but shows in its sign.
    kept = (back == array) & ((converted < 0) == (array < 0))
    # An integer type's last value may become an infinity and come back, or the other way round.
    for infinity in (math.inf, -math.inf):
        kept = kept & ((converted == infinity) == (array == infinity))
    stays_nan = (array != array) & (back != back)  # noqa: PLR0124 (any library has this test)
    if not (kept | stays_nan).all():
        raise _lossy(port, array.dtype)
    return converted


def _lossy(port: Port, found: object) -> BadInputError:
    return BadInputError(
        f"the input `{port.name}` must be {port.dtype}, which does not hold all its {found} values "
        "exactly; convert it first"
    )


def as_operand(value: Any, port: Port) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    """An array of its shape, and its bytes: its own memory, if it is dense and of the port's type."""
    torch = sys.modules.get("torch") if port.dtype == "bfloat16" else None
    is_tensor = torch and isinstance(value, torch.Tensor) and value.layout == torch.strided
    if torch and is_tensor and value.dtype == torch.bfloat16:
        value, port = value.resolve_neg().view(torch.float16), replace(port, dtype="float16")
    array = as_array(value, port)
    return array, to_bytes(array, port)


def as_array(value: Any, port: Port) -> NDArray[Any]:
    """It has the port's type, but that bfloat16, which NumPy lacks, is held in float32."""
    dtype = np.dtype("float32" if port.dtype == "bfloat16" else port.dtype)
    array = value if type(value) is np.ndarray else _from_other(value, port, dtype)
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    if array.dtype != dtype:
        if array.dtype.kind not in "biuf":
            raise BadInputError(f"the input `{port.name}` must be {port.dtype}, not {array.dtype}")
        with np.errstate(all="ignore"):
            array = convert(array, port, dtype, np.ndarray.astype)
    if port.dtype == "bfloat16" and (array.view(np.uint32) & 0xFFFF).any():
        raise _lossy(port, "float32")
    return array


def _from_other(value: Any, port: Port, dtype: np.dtype[Any]) -> NDArray[Any]:
    torch, sparse = sys.modules.get("torch"), sys.modules.get("scipy.sparse")
    try:
        if sparse and sparse.issparse(value):
            value = value.toarray()
        elif torch and isinstance(value, torch.Tensor):
            value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise BadInputError(f"the input `{port.name}` is no array: {error}") from error
    # Python's own floats have no width to keep, so they round.
    is_bare = isinstance(value, list | tuple) or type(value) is float
    if not (is_bare and array.dtype.kind == dtype.kind == "f"):
        return array
    return _round_to_bfloat16(array) if port.dtype == "bfloat16" else array.astype(dtype)


def _round_to_bfloat16(array: NDArray[Any]) -> NDArray[np.float32]:
    """Through float32, with ties to even, as a cast in a model does."""
    bits = array.astype(np.float32).reshape(-1).view(np.uint32)
    rounded = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16 << 16).view(np.float32)
    return np.where(np.isnan(array), np.float32("nan"), rounded.reshape(array.shape))


def to_bytes(array: NDArray[Any], port: Port) -> NDArray[np.uint8]:
    flat = np.ascontiguousarray(array).reshape(-1)
    if port.dtype == "bfloat16":
        flat = (flat.view(np.uint32) >> 16).astype(np.uint16)
    return flat.view(np.uint8)


def empty(port: Port) -> NDArray[Any]:
    return np.empty(port.shape, "uint16" if port.dtype == "bfloat16" else port.dtype)


def finish(filled: NDArray[Any], port: Port) -> NDArray[Any]:
    if port.dtype != "bfloat16":
        return filled
    wide = filled.astype(np.uint32)
    wide <<= 16
    return wide.view(np.float32)
