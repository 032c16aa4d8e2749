"""The sample inputs of `calibrate`, which reach the compiler as files."""

import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from ._native import BadInputError

Sample = str | PathLike[str] | Mapping[str, Any]
Samples = Sample | Sequence[Sample]


@contextmanager
def sample_files(samples: Samples | None) -> Iterator[list[Path] | None]:
    """A file for each, while the compiler reads them."""
    if samples is None:
        yield None
        return
    each = samples if isinstance(samples, Sequence) and not isinstance(samples, str) else [samples]
    with tempfile.TemporaryDirectory() as folder:
        yield [_file(sample, Path(folder, f"{index}.npz")) for index, sample in enumerate(each)]


def _file(sample: object, spare: Path) -> Path:
    if isinstance(sample, str | PathLike):
        return Path(sample)
    if not isinstance(sample, Mapping):
        kind = type(sample).__name__
        raise BadInputError(f"`calibrate` takes files, or dictionaries by input name, not {kind}")
    # `numpy.savez` would take an input called `file` for its own argument.
    with ZipFile(spare, "w") as archive:
        for name, value in sample.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, _array(name, value))
    return spare


def _array(name: str, value: Any) -> np.ndarray:
    torch = sys.modules.get("torch")
    try:
        if torch and isinstance(value, torch.Tensor):
            value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise BadInputError(f"the sample of `{name}` is no array on the host: {error}") from error
    if array.dtype.kind not in "biuf":
        raise BadInputError(f"the sample of `{name}` must hold numbers, not {array.dtype}")
    return array
