"""Writes ATen nodes as a program of text IR, with its weights in a file beside it."""

import inspect
import json
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from .._port import ARRAY_DTYPES

Node = Any

# PyTorch has few ops on the wide unsigned types, and so no rules to follow.
_LEFT_OUT = ("u16", "u32", "u64")
DTYPES = {getattr(torch, array): own for own, array in ARRAY_DTYPES.items() if own not in _LEFT_OUT}
_WEIGHTS = "weights.safetensors"


class Unsupported(Exception):
    """Says why something is left to PyTorch."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


@dataclass(frozen=True)
class Value:
    """An expression of the text IR, which is how it prints, with its type."""

    text: str
    dtype: Any
    shape: list[int]
    strides: Sequence[int] = ()
    replaces_state: bool = False

    def __str__(self) -> str:
        return self.text

    @property
    def rank(self) -> int:
        return len(self.shape)


def type_name(dtype: Any) -> str:
    require(dtype in DTYPES, f"graphshot has no {dtype}")
    return DTYPES[dtype]


def tensor_type(like: Value) -> str:
    return f"{type_name(like.dtype)}{like.shape}"


def cast(x: Any, dtype: Any) -> str:
    """A value or a Python number, as an expression of that type."""
    if isinstance(x, Value):
        if x.dtype.is_floating_point and dtype in (torch.int16, torch.int8, torch.uint8):
            # PyTorch wraps what does not fit, where a direct cast would saturate.
            return f"cast(cast({x}, i64), {type_name(dtype)})"
        return x.text if x.dtype == dtype else f"cast({x}, {type_name(dtype)})"
    require(isinstance(x, bool | int | float), f"it has an operand of {type(x).__name__}")
    if dtype.is_floating_point:
        number = repr(torch.tensor(float(x), dtype=torch.float64).to(dtype).item())
    elif dtype == torch.bool:
        number = str(bool(x)).lower()
    else:
        limits = torch.iinfo(dtype)
        require(math.isfinite(x) and limits.min <= x <= limits.max, f"{x} does not fit {dtype}")
        number = str(int(x))
    return f"constant({type_name(dtype)}[], {number})"


# From the result's type and the op's arguments, an expression for the result. An op with several
# results gives a list of the first few.
Rule = Callable[..., str | list[str]]


class Program:
    def __init__(
        self,
        rules: Mapping[str, Rule],
        device: Any,
        constants: Mapping[Node, Any] | None = None,
        states: Mapping[Node, Node] | None = None,
    ) -> None:
        """`states` has the new value of each argument that is updated in place."""
        self._rules, self._device, self._constants = rules, device, constants or {}
        self._values: dict[Node, Value] = {}
        self._statements: list[str] = []
        self._weights: dict[str, Any] = {}
        self._states = states or {}
        self._inputs: list[Node] = []

    @property
    def inputs(self) -> list[Node]:
        """The states come last."""
        return [*(node for node in self._inputs if node not in self._states), *self._states]

    @property
    def weights(self) -> list[Node]:
        return [node for node in self._values if node in self._constants]

    def add(self, node: Node) -> None:
        if node.target is operator.getitem:
            return
        rule = self._rules.get(str(node.target).removeprefix("aten."))
        if rule is None:
            raise Unsupported("no such op")
        arguments, named = torch.fx.node.map_arg((node.args, node.kwargs), self._operand)
        traced = node.meta.get("val")
        first = traced[0] if isinstance(traced, list | tuple) else traced
        result = replace(_value(node.name, first), replaces_state=node in self._states.values())
        # PyTorch keeps a number on the CPU, whichever device it is for.
        is_number = first.is_cpu and first.ndim == 0
        require(first.device == self._device or is_number, f"its result is on {first.device}")
        try:
            inspect.signature(rule).bind(result, *arguments, **named)
        except TypeError as error:
            raise Unsupported(f"in this form: {error}") from None

        expression = rule(result, *arguments, **named)
        if isinstance(expression, str):
            return self._define(node, expression)
        for user in node.users:
            require(user.target is operator.getitem, "its results are used as a list")
            index = user.args[1]
            require(index < len(expression) or not user.users, f"its result {index} is used")
            if index < len(expression):
                self._define(user, expression[index])

    def _define(self, node: Node, expression: str) -> None:
        """The stated type has the parser check each rule against PyTorch's own inference."""
        value = self._values[node] = _value(node.name, node.meta.get("val"))
        self._statements.append(f"{value}: {tensor_type(value)} = {expression}")

    def _operand(self, node: Node) -> Value:
        if node not in self._values:
            if node in self._constants:
                self._weights[node.name] = self._constants[node]
                self._define(node, f'weight("{node.name}")')
            else:
                self._values[node] = _value(node.name, node.meta.get("val"))
                self._inputs.append(node)
        return self._values[node]

    def write(self, folder: Path, outputs: Sequence[Node]) -> Path:
        inputs = {node: self._operand(node) for node in self.inputs}
        parameters = ", ".join(
            f"{'state ' * (node in self._states)}{value}: {tensor_type(value)}"
            for node, value in inputs.items()
        )
        updates = [f"{inputs[old]} = {self._values[new]}" for old, new in self._states.items()]
        results = ", ".join([*(self._values[node].text for node in outputs), *updates])
        lines = [f"graph piece({parameters}) -> ({results}) {{", *self._statements, "}"]
        if self._weights:
            lines.insert(0, f'weights "{_WEIGHTS}"')
            _write_safetensors(folder / _WEIGHTS, self._weights)
        (folder / "piece.gsir").write_text("\n".join(lines))
        return folder / "piece.gsir"


def _value(name: str, traced: Any) -> Value:
    require(isinstance(traced, torch.Tensor), "it works on something other than tensors")
    require(traced.layout == torch.strided, "it works on sparse tensors")
    require(all(isinstance(n, int) for n in traced.shape), "a shape depends on the data")
    type_name(traced.dtype)
    return Value(f"`{name}`", traced.dtype, list(traced.shape), traced.stride())


def _write_safetensors(path: Path, tensors: Mapping[str, Any]) -> None:
    header, end = {}, 0
    for name, tensor in tensors.items():
        start, end = end, end + tensor.nbytes
        dtype = type_name(tensor.dtype).upper()
        header[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for tensor in tensors.values():
            dense = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
            file.write(dense.copy_(tensor.detach()).reshape(-1).view(torch.uint8).numpy())
