"""Finds the views that PyTorch must make. What graphshot returns shares memory with nothing."""

import operator
from collections import Counter
from typing import Any

import torch

Node = Any


def is_view(node: Node) -> bool:
    source = node.args[0] if node.target is operator.getitem else node
    return getattr(source.target, "is_view", False)


def is_write(node: Node) -> bool:
    """Its result is the argument that it writes."""
    return node.target is torch.ops.aten.copy_.default


def alias_idle_dropouts(module: Any) -> None:
    """Such a dropout returns its operand itself, but some PyTorch versions decompose it to a copy."""
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.dropout.default):
        operand, probability, is_training = node.args
        if not (probability and is_training):
            node.target, node.args = torch.ops.aten.alias.default, (operand,)
    module.recompile()


def set_apart_shared_views(graph: Any, strided: list[Node]) -> set[Node]:
    """Gives new nodes to the views whose memory matters, and returns those nodes.

    They are the views behind the `strided` nodes, which read memory by strides of their own, and
    the results that share memory with an argument, with another result, or among their own
    elements. Other users keep the old nodes, so that no piece is cut in two.
    """
    copies: dict[Node, Node] = {}

    def copied(node: Node) -> Node:
        if is_view(node) and node not in copies:
            source = copied(node.args[0])
            with graph.inserting_after(node):
                copies[node] = graph.node_copy(node)
            copies[node].update_arg(0, source)
        return copies.get(node, node)

    for node in strided:
        node.update_arg(0, copied(node.args[0]))
    output = graph.output_node()
    results = output.all_input_nodes
    sharers = Counter(map(_base, results))
    for result in results:
        base = _base(result)
        is_argument = base.op == "placeholder" or is_write(base)
        if is_argument or sharers[base] > 1 or _repeats_elements(result):
            output.replace_input_with(result, copied(result))
    return set(copies.values())


def _base(node: Node) -> Node:
    while is_view(node):
        node = node.args[0]
    return node


def _repeats_elements(node: Node) -> bool:
    traced = node.meta.get("val")
    return is_view(node) and isinstance(traced, torch.Tensor) and 0 in traced.stride()
