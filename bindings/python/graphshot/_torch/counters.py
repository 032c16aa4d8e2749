"""Python integers that a graph only does arithmetic on and returns, such as a cache's length.

They change at each call, and no tensor depends on them, so they must not take a compile each.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_symbols

Node = Any


class Counters:
    def __init__(self, graph: Any) -> None:
        arguments, output = graph.find_nodes(op="placeholder"), graph.output_node()
        arithmetic: dict[Node, None] = {}
        for node in graph.nodes:
            if isinstance(_traced(node), torch.SymInt | torch.SymBool) and all(
                x in arithmetic for x in node.all_input_nodes
            ):
                arithmetic[node] = None
        idle = {output}
        for node in reversed(arithmetic):
            idle.update([node] if idle.issuperset(node.users) else [])
        sizes = free_symbols([x for x in map(_traced, arguments) if isinstance(x, torch.Tensor)])
        self.positions = {
            at
            for at, node in enumerate(arguments)
            if node in idle and not free_symbols(_traced(node)) & sizes
        }
        """Where they are among the arguments."""

        own = torch.fx.Graph()
        images: dict[Node, Node] = {}
        for node in dict.fromkeys([*arguments, *arithmetic]):
            images[node] = own.node_copy(node, images.__getitem__)
        own.output({at: images[x] for at, x in enumerate(output.args[0]) if x in arithmetic})
        self._compute = torch.fx.GraphModule({}, own).forward

    def correct(self, results: Sequence[Any], arguments: Sequence[Any]) -> Sequence[Any]:
        """A compiled graph returns the integers of the call that it was compiled for."""
        if not self.positions:
            return results
        fresh = self._compute(*arguments)
        return tuple([fresh.get(at, result) for at, result in enumerate(results)])


def _traced(node: Node) -> Any:
    return node.meta.get("example_value")
