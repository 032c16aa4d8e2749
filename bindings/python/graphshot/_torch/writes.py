"""A graph's writes to its arguments, which torch.export gives as results that replace them."""

from collections.abc import Sequence
from typing import Any

import torch

from .views import is_view, is_write

Node = Any


def append_writes(graph: Any, written: Sequence[Node]) -> None:
    """Turns the first results, the new values of the `written` arguments, into copies at the end.

    Any other result that is such a value, or a view of one, is then taken from the argument.
    """
    output = graph.output_node()
    values, results = output.args[0][: len(written)], output.args[0][len(written) :]

    def from_argument(node: Node) -> Node:
        if node not in moved and is_view(node):
            source = from_argument(node.args[0])
            if source is not node.args[0]:
                moved[node] = graph.node_copy(node)
                moved[node].update_arg(0, source)
        return moved.get(node, node)

    with graph.inserting_before(output):
        moved = {
            value: graph.call_function(torch.ops.aten.copy_.default, (argument, value))
            for argument, value in zip(written, values, strict=True)
        }
        output.args = (torch.fx.node.map_arg(results, from_argument),)


def states_among(nodes: Sequence[Node]) -> dict[Node, Node]:
    """The writes that a piece of these nodes can make itself, by their arguments.

    It must compute the new value, and be the only reader of the old one.
    """
    inside = set(nodes)
    writes = [user for node in nodes for user in node.users if is_write(user)]
    return {
        write.args[0]: write
        for write in writes
        if write.args[1] in inside and inside.issuperset(write.args[0].users.keys() - {write})
    }
