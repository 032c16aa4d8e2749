"""A compiled model, ready to run."""

import math
import threading
import warnings
import weakref
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from os import PathLike
from typing import Any, NoReturn, Protocol

import numpy as np
from numpy.typing import NDArray

from . import _host, _native
from ._libraries import LIBRARIES, Library, Shortcut
from ._native import BadInputError
from ._port import ARRAY_DTYPES, Port


class _Awaitable(Protocol):
    def wait(self) -> None: ...


_FLOATS = {ARRAY_DTYPES[own]: own for own in ("f64", "f32", "f16", "bf16")}

# What `wait` waits for.
LIVE: weakref.WeakSet[_Awaitable] = weakref.WeakSet()


def wait() -> None:
    """Does `Session.wait` for every session, those of `torch.compile` too."""
    for session in list(LIVE):
        session.wait()


class Session:
    """Comes from `graphshot.compile` or `graphshot.load`. Threads that share one take turns."""

    def __init__(
        self,
        runner: _native.Runner,
        source: _native.Model | _native.Plan,
        ordinal: int | None,
        kept_in_f32: Sequence[str] = (),
        kept_wide: Sequence[str] = (),
    ) -> None:
        def ports(described: list[tuple[str, str, list[int]]]) -> list[Port]:
            return [Port(name, ARRAY_DTYPES[own], tuple(shape)) for name, own, shape in described]

        self._runner, self._source, self._ordinal = runner, source, ordinal
        self._kept_in_f32 = tuple(kept_in_f32)
        self._kept_wide = tuple(kept_wide)
        self._family = [(ports(inputs), ports(outputs)) for inputs, outputs in runner.family()]
        self._inputs, outputs = self._family[0]
        self._outputs = {port.name: index for index, port in enumerate(outputs)}
        self._states = ports(runner.states())
        self._shortcut: Shortcut | None = None
        self._has_counts = runner.has_counts()
        self._refitting = threading.Lock()
        self._members = {
            tuple(port.shape for port in inputs): member
            for member, (inputs, _) in enumerate(self._family)
        }
        LIVE.add(self)

    @property
    def device(self) -> str:
        """`cuda:N`, or `cpu` for the interpreter."""
        return "cpu" if self._ordinal is None else f"cuda:{self._ordinal}"

    @property
    def kept_in_f32(self) -> list[str]:
        """What `keep_f32` named and `calibrate` found. A plan that is loaded does not say."""
        return list(self._kept_in_f32)

    @property
    def kept_wide(self) -> list[str]:
        """Likewise for `keep_wide`: the nodes that are not quantized."""
        return list(self._kept_wide)

    @property
    def family(self) -> list[tuple[list[Port], list[Port]]]:
        """The inputs and the outputs of each member of the family of shapes."""
        return [(list(inputs), list(outputs)) for inputs, outputs in self._family]

    def get_inputs(self) -> list[Port]:
        """Their shapes are those of the family's first member, at capacity."""
        return list(self._inputs)

    def get_outputs(self) -> list[Port]:
        """Their shapes are those of the family's first member, at capacity."""
        return list(self._family[0][1])

    def get_states(self) -> list[Port]:
        """What the session keeps from one run to the next. Each starts as zeros."""
        return list(self._states)

    def get_state(self, name: str) -> NDArray[Any]:
        index, port = self._state(name)
        array = _host.empty(port)
        self._runner.get_state(index, array.reshape(-1).view(np.uint8))
        return _host.finish(array, port)

    def set_state(self, name: str, value: Any) -> None:
        index, port = self._state(name)
        array = _host.as_array(value, port)
        if array.shape != port.shape:
            raise BadInputError(f"the state {port} cannot take the shape {list(array.shape)}")
        self._runner.set_state(index, _host.to_bytes(array, port))

    def _state(self, name: str) -> tuple[int, Port]:
        for index, port in enumerate(self._states):
            if port.name == name:
                return index, port
        raise BadInputError(f"the model has no state `{name}`; it has [{_listed(self._states)}]")

    def get_weights(self) -> list[Port]:
        """What `refit` can replace. There is nothing, unless it was compiled with `refittable`."""
        listed = _native.weights(self._source)
        return [
            Port(name, ARRAY_DTYPES[own], tuple(shape)) for name, own, shape, can in listed if can
        ]

    def refit(self, weights: Mapping[str, Any] | str | PathLike[str]) -> None:
        """Replaces some or all of the weights, from arrays by name or from a file.

        A call in another thread sees all of the old ones or all of the new. If they are refused,
        nothing changes.
        """
        given = self._arrays(weights) if isinstance(weights, Mapping) else weights
        with self._refitting:
            self._source, notice = _native.refit(self._runner, self._source, given)
        if notice:
            warnings.warn(notice, stacklevel=2)

    def _arrays(self, weights: Mapping[str, Any]) -> list[tuple[str, str, list[int], object]]:
        dtypes = {name: dtype for name, dtype, _, _ in _native.weights(self._source)}
        if not dtypes:
            raise BadInputError("the model has no named weights; compile it with `refittable=True`")
        arrays: list[tuple[str, str, list[int], object]] = []
        for name, value in weights.items():
            # The runtime judges names, and gives floats their weight's width.
            dtype = dtypes.get(name, "f64")
            if dtype in _FLOATS.values():
                dtype = _FLOATS.get(str(getattr(value, "dtype", "")).removeprefix("torch."), dtype)
            try:
                array, memory = _host.as_operand(value, Port(name, ARRAY_DTYPES[dtype], ()))
            except BadInputError as error:
                raise BadInputError(str(error).replace("the input", "the weight", 1)) from None
            arrays.append((name, dtype, list(array.shape), memory))
        return arrays

    def _with_lent_states(self) -> "Session":
        """Its successor, in which each state is an input that a call updates in place.

        That must be a dense, aligned array of the state's type: any other is copied first.
        """
        LIVE.discard(self)
        return Session(self._runner.with_lent_states(), self._source, self._ordinal)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the plan, for `graphshot.load`, the command or the C library. It needs no GPU."""
        source = self._source
        (source.compile() if isinstance(source, _native.Model) else source).save(path)

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        """Returns the named outputs, or all of them, as new arrays.

        They are NumPy's, unless an input is on the GPU. Then they are on the GPU too, in the
        library of the first such input, and the work is ordered on that library's current stream.
        """
        for name in output_names or ():
            if name not in self._outputs:
                raise BadInputError(f"the model has no output `{name}`; it has {[*self._outputs]}")
        if len(input_feed) != len(self._inputs):
            self._refuse_names(input_feed)
        results = self._shortcut(input_feed) if self._shortcut else None
        if results is None:
            results = self._call(input_feed)
        return [results[self._outputs[name]] for name in output_names] if output_names else results

    def generate(
        self,
        prompt: str,
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 0,
        raw: bool = False,
    ) -> Iterator[str]:
        """A language model's answer, piece by piece. The options are the command's flags.

        Any later call that changes the session's state ends this text.
        """
        counts = {"max_tokens": max_tokens, "top_k": top_k, "seed": seed}
        for name, count in counts.items():
            if count is not None and not 0 <= count < 2**64:
                raise BadInputError(f"`{name}` must be a whole number from zero, not {count!r}")
        choices: dict[str, object] = {**counts, "temperature": temperature, "top_p": top_p}
        return _warning_when_full(self._chat.generate(self._runner, prompt, raw, choices))

    @cached_property
    def _chat(self) -> _native.Chat:
        return _native.Chat(self._source)

    def wait(self) -> None:
        """Waits for the calls that returned at once, and raises if a value overflowed in one."""
        self._runner.wait()

    def _call(self, input_feed: Mapping[str, Any]) -> list[Any]:
        leader: Library | None = None
        stream, may_return_early = 0, True
        operands: list[object] = []
        shapes = []
        for port in self._inputs:
            if port.name not in input_feed:
                self._refuse_names(input_feed)
            value = input_feed[port.name]
            library = LIBRARIES[type(value)]
            gpu = library.gpu_of(value) if library else None
            if library is None or gpu is None:
                value, memory = _host.as_operand(value, port)
                operands.append(memory)
            elif gpu != self._ordinal:
                where = f"is on cuda:{gpu}, and the session on {self.device}"
                raise BadInputError(f"the input `{port.name}` {where}")
            else:
                if leader is None:
                    leader, stream = library, library.stream(gpu)
                lend = library.lend_in_order if library is leader else library.lend
                operands.append(lend(library.conform(value, port), stream))
                may_return_early &= library is leader and library.frees_in_stream_order
            shapes.append(value.shape)

        if self._has_counts:
            return self._call_counted(operands, shapes, leader, stream)
        member = self._members.get(tuple(shapes))
        if member is None:
            self._refuse_shapes(shapes)
        ports, runner = self._family[member][1], self._runner
        if leader is None or self._ordinal is None:
            results = [_host.empty(port) for port in ports]
            operands += [result.reshape(-1).view(np.uint8) for result in results]
            runner.run(member, operands, None, False)
            return list(map(_host.finish, results, ports))
        self._shortcut = self._shortcut or leader.shortcut(runner, self._family, self._ordinal)
        results, places = leader.outputs(runner, member, ports, self._ordinal, stream)
        runner.run(member, operands + places, stream, may_return_early)
        return leader.finish(results)

    def _call_counted(
        self, operands: list[object], shapes: list[Any], leader: Library | None, stream: int
    ) -> list[Any]:
        """The outputs are made at their capacities, and cut to the shapes that the run finds."""
        runner = self._runner
        member = runner.member_taking(shapes)
        ports = self._family[member][1]
        if leader is None or self._ordinal is None:
            results = [_host.empty(port) for port in ports]
            places = [result.reshape(-1).view(np.uint8) for result in results]
            found = runner.run_counted(member, shapes, [*operands, *places], None)
            cut = map(_front, results, found)
            return [_host.finish(x.copy(), port) for x, port in zip(cut, ports, strict=True)]
        if type(leader) is Library:
            raise BadInputError(
                "with sizes that vary, GPU arrays must be PyTorch's, CuPy's or JAX's"
            )
        results, places = leader.outputs(runner, member, ports, self._ordinal, stream)
        found = runner.run_counted(member, shapes, [*operands, *places], stream)
        return list(map(_front, leader.finish(results), found))

    def _refuse_names(self, feed: Mapping[str, Any]) -> NoReturn:
        names = [port.name for port in self._inputs]
        problems = [f"the model has no input `{name}`" for name in feed if name not in names]
        problems += [f"the input `{name}` is missing" for name in names if name not in feed]
        raise BadInputError(f"{', and '.join(problems)}; it takes {_listed(self._inputs)}")

    def _refuse_shapes(self, shapes: Sequence[Sequence[int]]) -> NoReturn:
        wanted = " or ".join(f"({_listed(inputs)})" for inputs, _ in self._family)
        for index, (port, shape) in enumerate(zip(self._inputs, shapes, strict=True)):
            if all(member[index] != tuple(shape) for member in self._members):
                found = f"the input `{port.name}` has the shape {list(shape)}"
                raise BadInputError(f"{found}, and the model takes {wanted}")
        given = ", ".join(
            f"`{p.name}` {list(s)}" for p, s in zip(self._inputs, shapes, strict=True)
        )
        raise BadInputError(f"the shapes of {given} do not go together; the model takes {wanted}")

    def __repr__(self) -> str:
        inputs, outputs = map(_listed, self._family[0])
        return f"<graphshot.Session ({inputs}) -> ({outputs}) on {self.device}>"


def _warning_when_full(text: _native.Text) -> Iterator[str]:
    yield from text
    if text.has_filled_context():
        warnings.warn("the context is full; `context=` makes a longer one", stacklevel=2)


def _front(array: Any, shape: Sequence[int]) -> Any:
    return array.reshape(-1)[: math.prod(shape)].reshape(tuple(shape))


def _listed(ports: list[Port]) -> str:
    return ", ".join(map(str, ports))
