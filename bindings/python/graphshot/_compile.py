"""Making a session from a model or a plan."""

import operator
import re
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, Literal, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._native import BadInputError, MachineError
from ._samples import Samples, sample_files
from ._session import Session

Precision = Literal["f32", "tf32", "f16", "bf16", "int8", "fp8"]


class InterpreterWarning(UserWarning):
    """There is no GPU, so a model runs on the CPU's interpreter, which is slow."""


def compile(
    path: str | PathLike[str],
    *,
    dims: Mapping[str, int | Sequence[int]] | None = None,
    ranges: Mapping[str, tuple[int, int]] | None = None,
    capacities: Mapping[str, Sequence[int]] | None = None,
    pair: Sequence[Sequence[str]] = (),
    bounds: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    set: Mapping[str, ArrayLike] | None = None,
    custom_ops: str | PathLike[str] | None = None,
    precision: Precision | None = None,
    weights: Literal["int8", "int4"] | None = None,
    context: int | None = None,
    device: str = "auto",
    arch: str | Sequence[str] = (),
    gpu: str | None = None,
    cut: str | Sequence[str] = (),
    states: Mapping[str, str] | None = None,
    scalars: str | Sequence[str] = (),
    keep_f32: str | Sequence[str] = (),
    keep_wide: str | Sequence[str] = (),
    calibrate: Samples | None = None,
    calibrate_tolerance: float | None = None,
    overflow_check: bool = True,
    tuning: str | PathLike[str] | None = None,
    derivative: str | None = None,
    matrices: Mapping[str, Any] | None = None,
    small_arena: bool = False,
    refittable: bool = False,
    optimize: bool = True,
) -> Session:
    """Compiles an `.onnx` or `.gsir` file, or a language model's folder.

    `dims` fixes symbolic dimensions, and several sizes for one make a family of shapes. `ranges`
    has the least and the most size of those that each call chooses. `shapes` fixes whole inputs,
    and `set` makes inputs of an ONNX model constants. `device` is `cuda:N`,
    `cpu` for the interpreter, or `auto`: the first GPU, or else the interpreter, with a warning.
    With no `gpu` or `arch`, it compiles for that GPU. `states` pairs inputs with the outputs that
    replace them, by name or as in `{"past*": "present*"}`. `matrices` has SciPy sparse matrices, by the names of the files
    that they stand in for. `calibrate` is a file of sample inputs, a dictionary of arrays by input
    name, or a list of those. The rest are the command's flags of the same names.
    """
    if calibrate is None and calibrate_tolerance is not None:
        raise BadInputError("`calibrate_tolerance` needs samples, in `calibrate`")
    ordinal, targets = _ordinal(device), _names(arch)
    if ordinal is not None:
        try:
            _native.gpu_arch(ordinal)
        except MachineError as error:
            if device != "auto":
                raise
            message = f"running on the CPU's interpreter, since {error}"
            warnings.warn(message, InterpreterWarning, stacklevel=2)
            ordinal = None
    choices: dict[str, object] = {
        "dims": {name: _sizes(name, sizes) for name, sizes in (dims or {}).items()},
        "ranges": {name: _range(name, ends) for name, ends in (ranges or {}).items()},
        "capacities": {name: _sizes(name, sizes) for name, sizes in (capacities or {}).items()},
        "paired": [list(pair)] if pair and isinstance(pair[0], str) else [list(x) for x in pair],
        "bounds": {name: _sizes(name, [most])[0] for name, most in (bounds or {}).items()},
        "shapes": {name: _sizes(name, shape) for name, shape in (shapes or {}).items()},
        "fixed": {name: _elements(name, value) for name, value in (set or {}).items()},
        "custom_ops": custom_ops,
        "precision": precision,
        "weights": weights,
        "context": None if context is None else _sizes("context", [context])[0],
        "targets": targets,
        "gpu": gpu,
        "present": ordinal,
        "cuts": _names(cut),
        "states": list((states or {}).items()),
        "scalars": _names(scalars),
        "kept_in_f32": _names(keep_f32),
        "kept_wide": _names(keep_wide),
        "calibrate_tolerance": calibrate_tolerance,
        "overflow_check": overflow_check,
        "tuning": tuning,
        "derivative": derivative,
        "small_arena": small_arena,
        "refittable": refittable,
        "optimize": optimize,
    }
    with _saved(matrices or {}, path) as files, sample_files(calibrate) as samples:
        model = _native.Model(path, choices | {"files": files, "samples": samples})
    for notice in model.notices():
        warnings.warn(notice, stacklevel=2)
    kept = model.kept_in_f32(), model.kept_wide()
    if ordinal is None:
        return Session(_native.Runner.interpreter(model), model, None, *kept)
    plan = model.compile()
    return Session(_native.Runner.gpu(plan, ordinal), plan, ordinal, *kept)


def load(path: str | PathLike[str], *, device: str = "auto") -> Session:
    """Loads a `.shot` file, which needs a GPU and no NVRTC. Trust it as you would a program."""
    plan, ordinal = _native.Plan(path), _ordinal(device)
    if ordinal is None:
        raise BadInputError("a plan runs only on a GPU; its model also runs on the CPU")
    return Session(_native.Runner.gpu(plan, ordinal), plan, ordinal)


@contextmanager
def _saved(matrices: Mapping[str, Any], program: str | PathLike[str]) -> Iterator[dict[str, str]]:
    """A file for each matrix, while the compiler reads them."""
    if not matrices:
        yield {}
        return
    from scipy import sparse

    text = Path(program).read_bytes()
    with tempfile.TemporaryDirectory() as folder:
        files = {name: f"{folder}/{index}.npz" for index, name in enumerate(matrices)}
        for name, matrix in matrices.items():
            if f'"{name}"'.encode() not in text:
                raise BadInputError(f'{program} names no matrix "{name}"')
            if not sparse.issparse(matrix) or matrix.ndim != 2:
                raise BadInputError(f'"{name}" must be a SciPy sparse matrix')
            sparse.save_npz(files[name], matrix.tocsr(), compressed=False)
        yield files


def _ordinal(device: str) -> int | None:
    """The GPU's number, or None for the interpreter."""
    match = re.fullmatch(r"auto|cpu|cuda(?::([0-9]{1,9}))?", str(device))
    if not match:
        raise BadInputError(f"the device is auto, cpu or cuda:N, not {device!r}")
    return None if match[0] == "cpu" else int(match[1] or 0)


def _names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _elements(name: str, value: ArrayLike) -> list[float]:
    try:
        return [float(x) for x in np.asarray(value).astype(np.float64, casting="same_kind").flat]
    except (TypeError, ValueError):
        raise BadInputError(f"`set` needs numbers for `{name}`, not {value!r}") from None


def _range(name: str, ends: tuple[int, int]) -> tuple[int, ...]:
    if isinstance(ends, range) or len(sizes := _sizes(name, ends)) != 2:
        raise BadInputError(f"the range of `{name}` is its least and most size, not {ends!r}")
    return tuple(sizes)


def _sizes(name: str, sizes: SupportsIndex | Iterable[SupportsIndex]) -> list[int]:
    try:
        whole = [operator.index(n) for n in (sizes if isinstance(sizes, Iterable) else [sizes])]
        if all(0 <= size < 2**63 for size in whole):
            return whole
    except TypeError:
        pass
    raise BadInputError(f"the sizes of `{name}` must be whole numbers from zero, not {sizes!r}")
