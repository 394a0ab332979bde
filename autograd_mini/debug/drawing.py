"""`draw`: a Tensor's graph as a picture, through Graphviz."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from ..array.layers import ancestors, layers_of, live
from ..array.tensor import Tensor
from ..core.graph import Node
from ..extras import require

_FONT = {"fontname": "Helvetica", "fontsize": "11"}
_FAINT = {"shape": "plaintext", "style": "", "fontcolor": "gray40", "width": "0", "height": "0"}
_LONGEST_LINE = 80


class Drawing:
    """A picture of a graph. A notebook shows it inline, and `str` gives its DOT source."""

    def __init__(self, graph: Any) -> None:
        self._graph = graph

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .dot, .svg or .png file. A failure leaves an existing file as it was."""
        path = Path(path)
        kind = path.suffix.lower()[1:]
        if kind not in ("dot", "svg", "png"):
            raise ValueError(f"A drawing is saved as .dot, .svg or .png, not as {path.name!r}.")
        path.write_bytes(str(self).encode() if kind == "dot" else self._render(kind))

    def __str__(self) -> str:
        return str(self._graph.source)

    def _repr_svg_(self) -> str:
        return self._render("svg").decode()

    def _render(self, kind: str) -> bytes:
        try:
            return bytes(self._graph.pipe(format=kind))
        except require("graphviz", "draw").ExecutableNotFound:
            raise RuntimeError(
                "Drawing needs Graphviz's `dot` program on the PATH: apt install graphviz, brew install "
                "graphviz or conda install graphviz. Saving as .dot works without it."
            ) from None


def draw(tensor: Tensor, max_nodes: int = 200) -> Drawing:
    """The graph behind `tensor`, with names, shapes, and the gradients that `backward` has kept.

    A graph of more than `max_nodes` is cut to those nearest `tensor`, and the picture says so.
    """
    if not isinstance(tensor, Tensor):
        raise TypeError(f"draw needs a Tensor, not {type(tensor).__name__}.")
    if max_nodes < 1:
        raise ValueError(f"max_nodes must be at least 1, not {max_nodes}.")
    roots = [part._node for part in layers_of(live(tensor)) if isinstance(part._node, Node)]
    if not roots:
        raise ValueError(
            "This Tensor has no graph. Compute it from one with requires_grad=True, outside no_grad."
        )
    nodes = ancestors(roots[:1])
    ids = {node: f"n{number}" for number, node in enumerate(nodes[:max_nodes])}
    graph = require("graphviz", "draw").Digraph(
        graph_attr={"rankdir": "LR", "ranksep": "0.3", **_FONT},
        node_attr={"shape": "box", "style": "rounded,filled", "color": "gray50", **_FONT},
        edge_attr={"color": "gray40", "arrowsize": "0.7", **_FONT},
    )
    if len(nodes) > max_nodes:
        graph.attr(
            label=f"Cut to the {max_nodes:,} nodes nearest the output, of {len(nodes):,}.", labelloc="t"
        )
    for node, name in ids.items():
        graph.node(name, _label(node), fillcolor="#dbeafe" if not node.parents else "#f5f5f4")
        inputs = Counter(ids.get(p, f"{name}_cut") if p else f"{name}_constant" for p in node.parents)
        for source, uses in inputs.items():
            if source.startswith(f"{name}_"):
                graph.node(source, "…" if source.endswith("cut") else "constant", **_FAINT)
            graph.edge(source, name, f"×{uses}" if uses > 1 else None)
    return Drawing(graph)


def _label(node: Node) -> str:
    title = [
        str(part)
        for part in (getattr(node, "name", None), node.op.name if node.parents else None)
        if part is not None
    ]
    lines = [
        " = ".join(title) or "leaf",
        str(node.shape or "scalar") + ("" if node.dtype == float else f" {node.dtype}"),
    ]
    if isinstance(node.grad, np.ndarray):
        lines.append(_gradient(node.grad))
    return "\\n".join(map(_escaped, lines))


def _gradient(grad: Any) -> str:
    if grad.size > 4:
        return f"‖grad‖ = {np.linalg.norm(grad.astype(complex)):.3g}"
    return "grad = " + " ".join(
        np.array2string(grad, separator=", ", formatter={"all": "{:.3g}".format}).split()
    )


def _escaped(text: str) -> str:
    """`text` as DOT will show it letter for letter. The graphviz package escapes only quotes."""
    text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
    text = text if len(text) <= _LONGEST_LINE else text[: _LONGEST_LINE - 1] + "…"
    return text.replace("&", "&amp;").replace("<", "&lt;").replace("\\", "\\\\")
