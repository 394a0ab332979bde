"""Which layer of a network each parameter belongs to, read from the graph and not from names or order."""

from collections.abc import Sequence
from typing import Any

from .. import Tensor
from ..core.op import Kind


def layer_numbers(output: Any, parameters: Sequence[Tensor]) -> list[int | None]:
    """Layers count from 1 at the input, and products separate them. An unused parameter has None."""
    root: Any = getattr(output, "_node", None)
    stack, nodes = [root], {root, None}
    while root and stack:
        fresh = set(stack.pop().parents) - nodes
        nodes |= fresh
        stack += fresh
    after = {root: 0}  # the most products between a node and the output
    joins = {root: 0}  # the same, from where the node first meets other values
    for node in sorted(filter(None, nodes), key=lambda node: node.order):
        parents = set(filter(None, node.parents))
        product = bool(node.parents) and node.op.kind in (Kind.PRODUCT, Kind.OPAQUE)
        for parent in parents:
            after[parent] = max(after.get(parent, 0), after[node] + product)
            joins[parent] = max(joins.get(parent, 0), (after if product or len(parents) > 1 else joins)[node])
    depths = [joins.get(parameter._node) for parameter in parameters]
    ranked = sorted({depth for depth in depths if depth is not None}, reverse=True)
    return [None if depth is None else ranked.index(depth) + 1 for depth in depths]
