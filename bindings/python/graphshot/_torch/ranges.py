"""One compile for many sizes of a graph that Dynamo has traced with symbolic shapes.

PyTorch's ONNX exporter keeps the arithmetic on sizes, and proves that it holds over a whole range.
"""

import contextlib
import importlib.util
import io
import tempfile
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from .._compile import compile
from .._native import BadInputError
from .exportable import decompositions, make_exportable
from .partition import Built
from .piece import Piece
from .program import Unsupported, require
from .views import alias_idle_dropouts

# PyTorch treats a size of 1 apart, and a slice of a small size may have that.
_LEAST_SIZE = 4
# A smaller one is not worth a compile.
_LEAST_CAPACITY = 16

# The least and the most size of each symbol.
Spans = tuple[tuple[int, int], ...]


class Ranges:
    def __init__(self, module: Any, weights: Sequence[int]) -> None:
        """It raises `Unsupported` unless the graph's other arguments are tensors and their sizes."""
        self._module, self._weights = module, list(weights)
        self._traced = [_traced(node) for node in module.graph.find_nodes(op="placeholder")]
        self._tensors = [
            at for at, x in enumerate(self._traced) if torch.is_tensor(x) and at not in weights
        ]
        # For each symbol, the axes that have it, as (argument, axis).
        self._axes: dict[str, list[tuple[int, int]]] = {}
        # And the sizes for which Dynamo's trace holds.
        self._limits: dict[str, Any] = {}
        for at in self._tensors:
            for axis, size in enumerate(self._traced[at].shape):
                if not isinstance(size, int) and not size.node.expr.is_number:
                    require(size.node.expr.is_symbol, f"the size {size} is a formula")
                    self._axes.setdefault(str(size), []).append((at, axis))
                    self._limits[str(size)] = size.node.shape_env.var_to_range[size.node.expr]
        require(self._axes, "Dynamo has traced it with fixed shapes")
        numbers = [x for x in self._traced if not torch.is_tensor(x)]
        require(all(str(x) in self._axes for x in numbers), "it takes a number that is no size")
        results = [_traced(node) for node in module.graph.output_node().args[0]]
        require(all(map(torch.is_tensor, results)), "it returns a number")
        storages = [x.untyped_storage() for x in [*results, *self._traced] if torch.is_tensor(x)]
        is_apart = all(sum(x is y for y in storages) == 1 for x in storages[: len(results)])
        require(is_apart, "it returns a view")
        require(importlib.util.find_spec("onnxscript"), "a range needs `pip install onnxscript`")

    def spans(self, arguments: Sequence[Any]) -> Spans:
        """The ranges that hold these arguments. Each ends at a power of two."""
        sizes = (arguments[at].shape[axis] for (at, axis), *_ in self._axes.values())
        return tuple(map(_span, sizes, self._limits.values()))

    def build(self, arguments: Sequence[Any], options: dict[str, Any]) -> Built:
        """It serves any arguments that have the spans of these."""
        pairs = zip(self._axes, self.spans(arguments), strict=True)
        spans = {symbol: (least, most) for symbol, (least, most) in pairs if least < most}
        require(spans, "its sizes are too small for a range")
        tensors = self._tensors
        devices = {arguments[at].device for at in tensors}
        require(len(devices) == 1, "its inputs are on several devices")
        [device] = devices
        require(device.type in ("cpu", "cuda"), f"it is on {device}")
        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/piece.onnx"
            names, dtypes = self._export(arguments, spans, path)
            ranges = {names[symbol]: span for symbol, span in spans.items()}
            try:
                session = compile(
                    path,
                    ranges=ranges,
                    capacities={name: [] for name in ranges},
                    device="auto" if device.type == "cpu" else str(device),
                    **options,
                )
            except BadInputError as error:
                raise Unsupported(str(error)) from error
        require(len(session.get_inputs()) == len(tensors), "it draws random numbers")
        piece = Piece(session, options["precision"])

        def run(arguments: Sequence[Any]) -> Any:
            results = piece.run(tuple(arguments[at] for at in tensors))
            pairs = zip(results, dtypes, strict=True)
            return tuple(torch.as_tensor(x).to(device, dtype) for x, dtype in pairs)

        def refit(arguments: Sequence[Any]) -> None:
            piece.refit({str(at): arguments[at] for at in self._weights})

        return Built(run, [], refit)

    def _export(
        self, arguments: Sequence[Any], spans: dict[str, tuple[int, int]], path: str
    ) -> tuple[dict[str, str], list[Any]]:
        """Writes the model. Returns its name for each symbol, and the types of its results."""
        graph, traced, axes, places = self._module, self._traced, self._axes, self._tensors

        class OnTensors(torch.nn.Module):
            def forward(self, *tensors: Any) -> Any:
                given = dict(zip(places, tensors, strict=True))
                given |= {
                    int(name): weight for name, weight in self.named_buffers(remove_duplicate=False)
                }
                for at, number in enumerate(traced):
                    if at not in given:
                        source, axis = axes[str(number)][0]
                        given[at] = given[source].shape[axis]
                return graph.forward(*(given[at] for at in range(len(traced))))

        module = OnTensors().eval()
        for at in self._weights:
            module.register_buffer(str(at), arguments[at].detach())
        shapes: dict[int, dict[int, Any]] = {at: {} for at in places}
        for symbol, (least, most) in spans.items():
            dim = torch.export.Dim(symbol, min=least, max=most)
            for at, axis in axes[symbol]:
                shapes[at][axis] = dim
        # PyTorch's fused attention would tie the trace to the sample's length, as it pads a mask.
        plain_attention = sdpa_kernel(SDPBackend.MATH)
        try:
            with _quietly(), torch.inference_mode(False), torch.no_grad(), plain_attention:
                samples = tuple(arguments[at].clone() for at in places)
                program = torch.export.export(
                    module, samples, dynamic_shapes=(tuple(shapes.values()),), strict=False
                )
                alias_idle_dropouts(program.graph_module)
                program = program.run_decompositions(decompositions())
                signature = program.graph_signature
                require(len(signature.output_specs) == len(signature.user_outputs), "it writes")
                make_exportable(program)
                # Its optimizer would fold weights, and a refit finds them by their names.
                exported = torch.onnx.export(program, dynamo=True, optimize=False, verbose=False)
                exported.save(path, external_data=True)
        except Unsupported:
            raise
        except Exception as error:
            first_line = str(error).strip().partition("\n")[0]
            raise Unsupported(f"it cannot be exported with a range: {first_line}") from error
        inputs = dict(zip(places, exported.model.graph.inputs, strict=True))
        names = {symbol: str(inputs[at].shape[axis]) for symbol, ((at, axis), *_) in axes.items()}
        return names, [node.meta["val"].dtype for node in program.graph.output_node().args[0]]


def _span(size: int, limits: Any) -> tuple[int, int]:
    if size < _LEAST_SIZE:
        return size, size
    end = max(1 << (size - 1).bit_length(), _LEAST_CAPACITY)
    start = end // 2 + 1 if end > _LEAST_CAPACITY else _LEAST_SIZE
    return int(max(start, limits.lower)), int(min(end, limits.upper))


@contextlib.contextmanager
def _quietly() -> Any:
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        yield


def _traced(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, torch.fx.Node) else None
