"""Which ops keep PyTorch's results on their way through its ONNX exporter.

The exporter translates nearly every op, but some only roughly, and some only for the sample's size.
So a range takes the ops that a fixed shape does, less those.
"""

import math
import operator
from typing import Any

import torch

from .ops import RULES
from .partition import core_decompositions
from .program import require

Node = Any

aten = torch.ops.aten

_ROUGH = {
    # They become `exp(x) - 1` and `log(1 + x)`.
    "expm1.default",
    "log1p.default",
    # Their windows would be those of the sample.
    "_adaptive_avg_pool2d.default",
    "_adaptive_avg_pool3d.default",
    "as_strided.default",
}
_RESIZING = {"upsample_nearest2d.vec", "upsample_bilinear2d.vec"}
_FAITHFUL = (RULES.keys() - _ROUGH) | _RESIZING
_FAITHFUL |= {"scaled_dot_product_attention.default", "_assert_tensor_metadata.default"}

# The place of the indices, in the ops that refuse a negative one. ONNX counts it from the end.
_FROM_ZERO = {
    aten.embedding.default: 1,
    aten.index_select.default: 2,
    aten.gather.default: 2,
    aten.index_copy.default: 2,
    aten.index_add.default: 2,
    aten.scatter.src: 2,
    aten.scatter.value: 2,
    aten.scatter_add.default: 2,
}


def decompositions() -> Any:
    """PyTorch's form of attention would not be one kernel, and that of ELU is rough."""
    table = core_decompositions()
    for op in (aten.scaled_dot_product_attention, aten.elu):
        table.pop(op.default, None)
    return table


def make_exportable(program: Any) -> None:
    """It raises `Unsupported` unless the program's ONNX model will give the program's results."""
    graph = program.graph
    for node in list(graph.nodes):
        if node.op == "call_function" and node.target is not operator.getitem:
            _check(node)
        if node.target in _FROM_ZERO:
            _send_negatives_out_of_range(graph, node, _FROM_ZERO[node.target])
        if node.target == aten.scaled_dot_product_attention.default:
            _clear_masked_rows(graph, node)
        # The exporter traces again, and attention may then have other strides.
        if node.target in (aten.view.default, aten._unsafe_view.default):
            node.target = aten.reshape.default
    outputs = zip(program.graph_signature.output_specs, graph.output_node().args[0], strict=True)
    for spec, result in outputs:
        spec.arg.name = result.name
    program.graph_module.recompile()


def _check(node: Node) -> None:
    name, result = str(node.target).removeprefix("aten."), node.meta.get("val")
    operands = [x.meta.get("val") for x in node.all_input_nodes]
    if isinstance(result, torch.SymInt | torch.SymFloat | torch.SymBool):
        # The model would work in f32, where Python works in f64.
        is_rounded = isinstance(result, torch.SymInt) and any(
            isinstance(x, torch.SymFloat) for x in operands
        )
        return require(not is_rounded, "it rounds a float to a size")
    require(name in _FAITHFUL, f"{node.target} takes no range")
    if name in _RESIZING:
        scales = node.args[-1] or ()
        is_whole = all(isinstance(scale, float) and scale.is_integer() for scale in scales)
        require(is_whole, "it resizes by a scale that is not whole")
    if name in ("argmax.default", "argmin.default"):
        require(node.args[1:] != (None, True), "it keeps the axes of a search over all of them")
    if name in ("scatter.src", "scatter_add.default"):
        indices, updates = (str(x.meta["val"].shape) for x in node.args[2:4])
        require(indices == updates, "it scatters only a part of its updates")
    dtype = getattr(result, "dtype", None)
    if dtype in (torch.int16, torch.int8, torch.uint8):
        wraps = any(torch.is_tensor(x) and x.is_floating_point() for x in operands)
        require(not wraps, f"it casts floats to {dtype}")
    if dtype == torch.float16 and torch.Tag.pointwise in node.target.tags:
        is_held = all(map(_fits_half, node.args))
        require(is_held, "it has a number that float16 may not hold")


def _fits_half(x: Any) -> bool:
    """PyTorch keeps a number in f32, and counts a tensor with no axes as one."""
    limits = torch.finfo(torch.float16)
    if isinstance(x, torch.fx.Node):
        traced = x.meta.get("val")
        return not (torch.is_tensor(traced) and traced.ndim == 0 and traced.element_size() > 2)
    is_number = isinstance(x, float | int) and math.isfinite(x) and x != 0
    return not is_number or limits.smallest_normal <= abs(x) <= limits.max


def _call(graph: Any, op: Any, *arguments: Any) -> Node:
    made = graph.call_function(op, arguments)
    made.meta["val"] = op(*torch.fx.node.map_arg(arguments, lambda x: x.meta["val"]))
    return made


def _send_negatives_out_of_range(graph: Any, node: Node, place: int) -> None:
    indices = node.args[place]
    beyond = torch.iinfo(indices.meta["val"].dtype).max
    with graph.inserting_before(node):
        is_negative = _call(graph, aten.lt.Scalar, indices, 0)
        node.update_arg(place, _call(graph, aten.masked_fill.Scalar, indices, is_negative, beyond))


def _clear_masked_rows(graph: Any, attention: Node) -> None:
    """A query that may see no key gives zeros in PyTorch."""
    mask = attention.args[3] if len(attention.args) > 3 else attention.kwargs.get("attn_mask")
    if mask is None:
        return
    with graph.inserting_before(attention.next):
        if mask.meta["val"].dtype != torch.bool:
            mask = _call(graph, aten.ne.Scalar, mask, -math.inf)
        is_blind = _call(
            graph, aten.logical_not.default, _call(graph, aten.any.dim, mask, -1, True)
        )
        cleared = _call(graph, aten.masked_fill.Scalar, attention, is_blind, 0)
    attention.replace_all_uses_with(cleared, lambda user: user is not cleared)
