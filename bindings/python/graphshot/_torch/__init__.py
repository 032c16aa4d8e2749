"""The backend of `torch.compile(model, backend="graphshot")`."""

import operator
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .._native import BadInputError
from .counters import Counters
from .memory import WRITTEN, Overlaps
from .partition import Built, build, leave_to_pytorch
from .program import Unsupported, require
from .ranges import Ranges
from .samples import Samples

# For one graph of Dynamo's. Each new shape, range or module takes one.
_MOST_COMPILES = 16
# So many shapes get a compile each, which is quickest. Later ones share ranges, if they can.
_MOST_EXACT_SHAPES = 2

_Builder = Callable[[Sequence[Any]], Built]

_address, _version = torch.Tensor.data_ptr, operator.attrgetter("_version")


def backend(
    module: Any, examples: Sequence[Any], options: dict[str, Any] | None = None, mode: Any = None
) -> Callable[..., Any]:
    options = dict(options or {})
    precision = options.pop("precision", None)
    is_frozen = options.pop("frozen_weights", False)
    is_known = precision in (None, "f32", "tf32", "f16", "bf16") and isinstance(is_frozen, bool)
    if options or mode or not is_known:
        choices = "precision=f32|tf32|f16|bf16 and frozen_weights=True|False"
        raise BadInputError(f"graphshot takes no mode, and two options: {choices}")
    if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in examples):
        leave_to_pytorch("a graph", "it needs gradients; call the model under torch.no_grad()")
        return module.forward
    return _Specializer(module, examples, precision, is_frozen).run


@dataclass
class _Compiled:
    built: Built
    overlaps: Overlaps
    stamp: object
    """The weights' addresses, and PyTorch's counts of the writes to them."""
    samples: Samples
    """For the writes that PyTorch does not count."""
    weights: list[Any]
    """Held, so that no other tensor can come to have one's address."""
    parameters: list[Any]
    """The objects that held those weights, by which their module is known again."""
    checked_revision: int = 0
    """Up to this revision of `WRITTEN`, no graph had written a weight."""

    def follows(self, parameters: list[Any]) -> bool:
        """Whether a refit can bring it up to date with these."""
        return (
            len(parameters) == len(self.parameters)
            and all(map(operator.is_, parameters, self.parameters))
            and not any(weight in WRITTEN for weight in parameters)
        )

    def is_current(self, stamp: object, marks: list[Any]) -> bool:
        if self.checked_revision != (revision := WRITTEN.revision):
            if any(weight in WRITTEN for weight in self.weights):
                return False
            self.checked_revision = revision
        # The stamp comes first: the samples of a weight that has moved may lie in freed memory.
        return self.stamp == stamp and self.samples.are_unchanged(marks)


class _Specializer:
    """Compiles a graph for the shapes that it is called with, and refits it to new weights."""

    def __init__(
        self, module: Any, examples: Sequence[Any], precision: Any, is_frozen: bool
    ) -> None:
        self._module, self._is_frozen = module, is_frozen
        self._options = {"precision": precision, "refittable": not is_frozen}
        self._names = names = [node.name for node in module.graph.find_nodes(op="placeholder")]
        self._counters = Counters(module.graph)
        self._weights = [at for at, x in enumerate(examples) if _is_weight(names[at], x)]
        self._others = sorted({*range(len(examples))} - {*self._weights} - self._counters.positions)
        self._known: dict[object, list[_Compiled]] = {}
        self._left: set[object] = set()
        self._compiles, self._lock = 0, threading.Lock()
        self._ranges: Ranges | None = None
        self._why_no_range: Unsupported | None = None

    def run(self, *arguments: Any) -> Any:
        shapes = tuple([getattr(arguments[at], "shape", arguments[at]) for at in self._others])
        known = self._known.get(shapes)
        if known is None and self._ranges:
            known = self._known.get(("range", self._ranges.spans(arguments)))
        # The weights have hardly ever changed, so they are checked while the GPU works,
        # unless the graph makes writes, which could not be taken back.
        if known and not (latest := known[-1]).built.written:
            marks = latest.samples.mark()
            try:
                results = latest.built.run(arguments)
            except BadInputError:
                # An index may be out of range only for the old weights.
                if latest.is_current(self._stamp(arguments), marks):
                    raise
            else:
                if latest.is_current(self._stamp(arguments), marks):
                    return self._counters.correct(results, arguments)
        with self._lock:
            compiled = None if shapes in self._left else self._find(shapes, arguments)
        if compiled is None or (
            compiled.built.written and not self._may_write(compiled, arguments)
        ):
            return self._module.forward(*arguments)
        return self._counters.correct(compiled.built.run(arguments), arguments)

    def _may_write(self, compiled: _Compiled, arguments: Sequence[Any]) -> bool:
        WRITTEN.add(arguments[at] for at in compiled.built.written)
        if overlap := compiled.overlaps.find(arguments):
            written, other = (self._names[at] for at in overlap)
            reason = f"it changes `{written}` in place, which shares memory with `{other}`"
            leave_to_pytorch("a call", reason)
        return not overlap

    def _stamp(self, arguments: Sequence[Any]) -> object:
        weights = [arguments[at] for at in self._weights]
        try:
            versions = list(map(_version, weights))
        except RuntimeError:
            versions = [0 if weight.is_inference() else weight._version for weight in weights]
        return list(map(_address, weights)), versions

    def _find(self, shapes: object, arguments: Sequence[Any]) -> _Compiled | None:
        is_new = shapes not in self._known and len(self._known) >= _MOST_EXACT_SHAPES
        if is_new and (compiled := self._find_range(arguments)):
            return compiled
        try:
            return self._current(shapes, arguments, self._build)
        except Unsupported as reason:
            leave_to_pytorch("a graph", reason)
            self._left.add(shapes)
            self._known[shapes] = []
            return None

    def _find_range(self, arguments: Sequence[Any]) -> _Compiled | None:
        """None if these shapes must have a compile of their own."""
        key = None
        try:
            # Writes in place need the caller's own memory, at its exact size.
            earlier = [own.built for known in self._known.values() for own in known]
            require(not any(x.written for x in earlier), "it writes to its arguments")
            require(earlier and all(x.is_whole for x in earlier), "it has ops that are PyTorch's")
            ranges = self._ranges = self._ranges or Ranges(self._module, self._weights)
            if (key := ("range", ranges.spans(arguments))) in self._left:
                return None
            return self._current(key, arguments, lambda x: ranges.build(x, self._options))
        except Unsupported as reason:
            self._why_no_range = reason
            self._left.add(key)
            return None

    def _current(self, key: object, arguments: Sequence[Any], build: _Builder) -> _Compiled:
        stamp, known = self._stamp(arguments), self._known.get(key, [])
        current = (own for own in reversed(known) if own.is_current(stamp, own.samples.mark()))
        compiled = next(current, None) or self._refit(key, arguments)
        compiled = compiled or self._compile(arguments, build)
        known = self._known.get(key, [])
        self._known[key] = [*(own for own in known if own is not compiled), compiled]
        return compiled

    def _refit(self, key: object, arguments: Sequence[Any]) -> _Compiled | None:
        """Another module's plan is left alone, since the two may be called in turn."""
        parameters, known = [arguments[at] for at in self._weights], self._known.get(key, [])
        stale = next((own for own in known if own.follows(parameters)), None)
        if stale is None or self._is_frozen:
            return None
        # A call that is under way in another thread then finds that it must run again.
        stale.stamp = None
        self._known[key] = [own for own in known if own is not stale]
        try:
            stale.built.refit(arguments)
        except BadInputError:
            return None
        return self._watching(stale.built, arguments)

    def _build(self, arguments: Sequence[Any]) -> Built:
        return build(self._module, arguments, self._weights, self._options)

    def _compile(self, arguments: Sequence[Any], build: _Builder) -> _Compiled:
        if self._compiles >= _MOST_COMPILES:
            why = f", and no range serves: {self._why_no_range}" if self._why_no_range else ""
            changes = f"its shapes or its weights have changed {_MOST_COMPILES} times"
            raise Unsupported(changes + why)
        self._compiles += 1
        built = build(arguments)
        self._weights = [at for at in self._weights if arguments[at] not in WRITTEN]
        return self._watching(built, arguments)

    def _watching(self, built: Built, arguments: Sequence[Any]) -> _Compiled:
        parameters = [arguments[at] for at in self._weights]
        weights = [parameter.detach() for parameter in parameters]
        stamp, samples = self._stamp(arguments), Samples([] if self._is_frozen else weights)
        overlaps = Overlaps(arguments, built.written)
        return _Compiled(built, overlaps, stamp, samples, weights, parameters)


def _is_weight(name: str, example: Any) -> bool:
    """Dynamo passes a module's parameters and buffers as arguments, named by their paths."""
    is_buffer = isinstance(example, torch.Tensor) and "_buffers_" in name
    return is_buffer or isinstance(example, torch.nn.Parameter)
