"""Splits a graph into pieces for graphshot, and the ops that are left to PyTorch."""

import operator
import sys
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.export.graph_signature import OutputKind
from torch.nn.attention import SDPBackend, sdpa_kernel

from .._compile import compile
from .._native import BadInputError
from .memory import WRITTEN
from .ops import RULES
from .piece import Piece
from .program import Program, Unsupported
from .views import alias_idle_dropouts, is_view, is_write, set_apart_shared_views
from .writes import append_writes, states_among

Node = Any

# It is even, and so PyTorch's.
_LAST_STAGE = sys.maxsize - 1


def leave_to_pytorch(what: str, reason: object) -> None:
    warnings.warn(f"graphshot leaves {what} to PyTorch: {reason}", stacklevel=2)


class Built(NamedTuple):
    run: Callable[[Sequence[Any]], Any]
    """It takes all the arguments."""
    written: list[int]
    """The positions of the arguments that it changes in place."""
    refit: Callable[[Sequence[Any]], None]
    """It takes new weights from all the arguments. After an error, `run` is of no more use."""
    is_whole: bool = True
    """Whether graphshot takes each of its ops, in the form that it has."""


def build(
    module: Any, arguments: Sequence[Any], weights: Sequence[int], options: dict[str, Any]
) -> Built:
    """The arguments at `weights` are constants, unless this graph or another writes them."""
    graph, positions, constants = _export(module, arguments)
    written = [positions[node.args[0]] for node in graph.nodes if is_write(node)]
    WRITTEN.add(arguments[at] for at in written)
    fixed = {at for at in weights if arguments[at] not in WRITTEN}
    constants |= {node: arguments[at] for node, at in positions.items() if at in fixed}
    tensors = [x for x in arguments if isinstance(x, torch.Tensor)]
    device = next((x.device for x in tensors if x.device.type != "cpu"), torch.device("cpu"))
    if device.type not in ("cpu", "cuda"):
        raise Unsupported(f"it is on {device}")

    new, images = torch.fx.Graph(), {}
    places: list[tuple[Piece, dict[str, int]]] = []
    given = new.placeholder("arguments")
    for node in graph.find_nodes(op="placeholder"):
        source = (given, positions[node]) if node in positions else ()
        images[node] = new.call_function(
            operator.getitem if source else _constant(constants[node]), source
        )
    ours, is_whole = _choose(graph, device)
    for is_ours, nodes in _stages(graph, ours):
        stage = _compile(nodes, constants, device, options) if is_ours else None
        if stage is None:
            for node in nodes:
                if node not in images:
                    images[node] = new.node_copy(node, images.__getitem__)
            continue
        run, inputs, outputs, holders, piece, taken = stage
        places.append((piece, {node.name: positions[node] for node in taken if node in positions}))
        results = new.call_function(run, tuple(images[node] for node in inputs))
        images |= {node: images[argument] for node, argument in holders.items()}
        for index, node in enumerate(outputs):
            images[node] = new.call_function(operator.getitem, (results, index))
    new.node_copy(graph.output_node(), images.__getitem__)
    for node in graph.find_nodes(op="placeholder"):
        if not images[node].users:
            new.erase_node(images[node])

    def refit(arguments: Sequence[Any]) -> None:
        for piece, named in places:
            if named:
                piece.refit({name: arguments[at] for name, at in named.items()})

    return Built(torch.fx.GraphModule(graph.owning_module, new).forward, written, refit, is_whole)


def _constant(tensor: Any) -> Callable[[], Any]:
    def constant() -> Any:
        return tensor

    return constant


def _export(module: Any, arguments: Sequence[Any]) -> tuple[Any, dict[Node, int], dict[Node, Any]]:
    """The graph in core ATen ops, where its inputs are among the arguments, and its constants."""
    places = [at for at, x in enumerate(arguments) if isinstance(x, torch.Tensor)]

    class OnTensors(torch.nn.Module):
        def forward(self, *tensors: Any) -> Any:
            given = dict(enumerate(arguments)) | dict(zip(places, tensors, strict=True))
            return module.forward(*given.values())

    try:
        with torch.inference_mode(False), torch.no_grad(), sdpa_kernel(SDPBackend.MATH):
            stand_ins = tuple(_stand_in(arguments[at]) for at in places)
            with warnings.catch_warnings(action="ignore"):
                program = torch.export.export(OnTensors(), stand_ins, strict=False)
                alias_idle_dropouts(program.graph_module)
                program = program.run_decompositions(_decompositions())
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        raise Unsupported(f"torch.export cannot trace it: {first_line}") from error
    signature = program.graph_signature
    effects = [spec for spec in signature.output_specs if spec.kind != OutputKind.USER_OUTPUT]
    if any(spec.kind != OutputKind.USER_INPUT_MUTATION for spec in effects):
        raise Unsupported("it has a side effect other than a write to an input or a buffer")

    positions, constants, remaining = {}, {}, iter(places)
    placeholders = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(placeholders, signature.input_specs, strict=True):
        if spec.target is None:
            positions[node] = next(remaining)
        else:
            constants[node] = (program.state_dict | program.constants)[spec.target]
    by_name = {node.name: node for node in positions}
    append_writes(program.graph, [by_name[spec.target] for spec in effects])
    return program.graph, positions, constants


def core_decompositions() -> Any:
    aten, table = torch.ops.aten, torch.export.default_decompositions()
    # PyTorch's forms of these accept negative indices, or write all of a cache to change one row.
    for op in (aten.index_copy, aten.index_add, aten.select_scatter):
        table.pop(op.default, None)
    return table


def _decompositions() -> Any:
    """PyTorch counts resizing as core, and also knows how to write it as indexing."""
    aten, table = torch.ops.aten, core_decompositions()
    resizing = [aten.upsample_nearest2d, aten.upsample_bilinear2d]
    table.update(torch._decomp.get_decompositions(resizing))
    return table


def _stand_in(x: Any) -> Any:
    """A plain tensor like `x`, whether that is a parameter or was made in inference mode."""
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)


def _choose(graph: Any, device: Any) -> tuple[set[Node], bool]:
    """The nodes that graphshot takes, and whether it refuses none. It names those that it does."""
    # Shapes and types are fixed, and were checked in tracing.
    checks = graph.find_nodes(
        op="call_function", target=torch.ops.aten._assert_tensor_metadata.default
    )
    for node in checks:
        graph.erase_node(node)
    strided = graph.find_nodes(op="call_function", target=torch.ops.aten.as_strided.default)
    shared = set_apart_shared_views(graph, [x for x in strided if _refusal(x, device)])
    graph.eliminate_dead_code()

    ours, refusals = set(), defaultdict(list)
    for node in graph.nodes:
        if node.op != "call_function" or node in shared or is_write(node):
            continue
        if node.target is operator.getitem:
            ours.update([node] if node.args[0] in ours else [])
        elif reason := _refusal(node, device):
            refusals[f"{node.target} ({reason})"].append(node)
        else:
            ours.add(node)
    if refusals:
        count = sum(map(len, refusals.values()))
        leave_to_pytorch(f"{count} op{'s' * (count != 1)}", "; ".join(refusals))
    return ours, not refusals


def _refusal(node: Node, device: Any) -> Unsupported | None:
    try:
        Program(RULES, device).add(node)
    except Unsupported as reason:
        return reason
    return None


def _stages(graph: Any, ours: set[Node]) -> list[tuple[bool, list[Node]]]:
    """Each node as early as it can be, where PyTorch has the even stages and graphshot the odd.

    Writes come last, when all have read the old values.
    """
    stage_of: dict[Node, int] = {}
    stages = defaultdict(list)
    for node in graph.nodes:
        if node.op not in ("placeholder", "output"):
            stage = max((stage_of.get(x, 0) for x in node.all_input_nodes), default=0)
            stage = _LAST_STAGE if is_write(node) else stage
            stage_of[node] = stage + (stage % 2 != (node in ours))
            stages[stage_of[node]].append(node)
    return [(stage % 2 == 1, nodes) for stage, nodes in sorted(stages.items())]


class _Stage(NamedTuple):
    run: Callable[..., list[Any]]
    inputs: list[Node]
    outputs: list[Node]
    holders: dict[Node, Node]
    """For the nodes whose values it leaves in arguments, those arguments."""
    piece: Piece
    weights: list[Node]


def _compile(
    nodes: list[Node], constants: dict[Node, Any], device: Any, options: dict[str, Any]
) -> _Stage | None:
    """The nodes as one piece, or None if PyTorch is to run them."""
    writes = states_among(nodes)
    states = {argument: write.args[1] for argument, write in writes.items()}
    holders = {write: argument for argument, write in writes.items()}
    inside = {*nodes, *holders}
    # Later ops find a new value in its argument, unless they were traced with other strides.
    holders |= {
        new: old
        for old, new in states.items()
        if new.meta["val"].stride() == old.meta["val"].stride()
    }
    outputs = [node for node in nodes if node not in holders and not inside.issuperset(node.users)]
    if not (outputs or states) or all(map(is_view, nodes)):
        return None
    program = Program(RULES, device, constants, states)
    try:
        for node in nodes:
            program.add(node)
        with tempfile.TemporaryDirectory() as folder:
            where = "auto" if device.type == "cpu" else str(device)
            path = program.write(Path(folder), outputs)
            session = compile(path, device=where, **options)
    except (Unsupported, BadInputError) as reason:
        leave_to_pytorch(f"the ops from {nodes[0].name} to {nodes[-1].name}", reason)
        return None

    piece = Piece(session, options["precision"])
    expected = [node.meta["val"] for node in outputs]
    is_direct = device.type == "cuda" and any(x.meta["val"].is_cuda for x in program.inputs)
    is_direct = is_direct and all(x.is_cuda and x.is_contiguous() for x in expected)

    def graphshot_piece(*inputs: Any) -> list[Any]:
        results = piece.run(inputs)
        return results if is_direct else list(map(_laid_out_like, results, expected))

    return _Stage(graphshot_piece, program.inputs, outputs, holders, piece, program.weights)


def _laid_out_like(result: Any, expected: Any) -> Any:
    """Later ops were traced with PyTorch's own strides, and a `view` may rely on them."""
    result = torch.as_tensor(result).to(expected.device, expected.dtype)
    if expected.is_contiguous():
        return result
    slowest_first = sorted(range(result.ndim), key=lambda axis: -expected.stride(axis))
    like = torch.empty_permuted(
        result.shape, slowest_first, dtype=result.dtype, device=result.device
    )
    return like.copy_(result)
