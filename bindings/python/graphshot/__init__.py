"""Compiles fixed-shape tensor programs into one CUDA graph of generated kernels.

session = graphshot.compile("resnet50.onnx", dims={"N": 1}, precision="f16")
[logits] = session.run(None, {"image": pixels})
"""

import sys

from . import _native
from ._compile import InterpreterWarning, compile, load
from ._native import BadInputError, DeviceArray, Error, MachineError
from ._port import Port
from ._session import Session, wait

__all__ = [
    "BadInputError",
    "DeviceArray",
    "Error",
    "InterpreterWarning",
    "MachineError",
    "Port",
    "Session",
    "compile",
    "load",
    "wait",
]
__version__ = _native.VERSION

_native.prefer_packages_in([str(folder) for folder in sys.path])
