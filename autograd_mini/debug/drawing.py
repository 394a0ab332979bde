"""`draw`: the graph of a function or a Tensor as a picture, through Graphviz."""

import html
import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..array.layers import alias, ancestors, layers_of
from ..array.tensor import Tensor
from ..core.graph import Node
from ..core.op import Value
from ..extras import require
from .passes import Passes

_FONT = {"fontname": "Helvetica", "fontsize": "11"}
_FAINT = {"shape": "plaintext", "style": "", "width": "0", "height": "0"}
_LONGEST_LINE = 80
_MOST_ENTRIES = 6
_SECOND_OPERANDS: dict[str | None, str] = {"-": "−", "/": "÷", "**": "^"}
"""Marks for the edge of the second operand where order matters, as the layout may put it above the first."""

Line = tuple[str, str]
"""A line of a label, and its colour."""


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


def draw(subject: Tensor | Callable[..., Any], /, *args: Any, max_nodes: int = 200) -> Drawing:
    """A picture of a graph. One of more than `max_nodes` is cut to those nearest the output, and says so.

    `draw(f, *args)` runs `f` forward and backward, and shows each node's value and gradient.
    `draw(tensor)` shows the graph behind a Tensor, with the gradients that `backward` has kept.
    """
    if isinstance(subject, Tensor):
        return _picture(subject, None, *(args or [max_nodes]))
    if not callable(subject):
        raise TypeError(
            f"draw needs a Tensor, or a function and its arguments, not {type(subject).__name__}."
        )
    passes = Passes(subject, args)
    if isinstance(passes.output, list | tuple | dict):
        raise TypeError(f"draw needs a function with one result, not a {type(passes.output).__name__}.")
    return _picture(passes.output, passes, max_nodes)


def _picture(output: Value, passes: Passes | None, max_nodes: int) -> Drawing:
    if max_nodes < 1:
        raise ValueError(f"max_nodes must be at least 1, not {max_nodes}.")
    roots = [part._node for part in layers_of(alias(output)) if isinstance(part._node, Node)]
    if not roots:
        raise ValueError(
            "The result has no graph. Compute it from an argument, or from a Tensor with requires_grad=True, "
            "outside no_grad."
        )
    nodes = ancestors(roots[:1])
    ids = {node: f"n{number}" for number, node in enumerate(nodes[:max_nodes])}
    captions = []
    if len(nodes) > max_nodes:
        captions.append(f"Cut to the {max_nodes:,} nodes nearest the output, of {len(nodes):,}.")
    if passes and not passes.gradients:
        captions.append("The output is not a scalar, so there are no gradients.")
    graph = require("graphviz", "draw").Digraph(
        graph_attr={"rankdir": "LR", "ranksep": "0.3", "label": " ".join(captions), "labelloc": "t", **_FONT},
        node_attr={"shape": "box", "style": "rounded,filled", "color": "gray50", **_FONT},
        edge_attr={"color": "gray40", "arrowsize": "0.7", **_FONT},
    )
    for node, name in ids.items():
        graph.node(name, _label(_lines(node, passes)), fillcolor="#f5f5f4" if node.parents else "#dbeafe")
        sources = []
        for position, parent in enumerate(node.parents):
            source = ids.get(parent, f"{name}_cut") if parent else f"{name}_constant{position}"
            if parent not in ids:
                lines = ["…"] if parent else _constant(node, position, passes)
                graph.node(source, _label([(line, "gray40") for line in lines]), **_FAINT)
            sources.append((source, _SECOND_OPERANDS.get(node.op.symbol) if position == 1 else None))
        for (source, mark), uses in Counter(sources).items():
            for _ in range(uses if uses <= 2 else 1):
                graph.edge(source, name, mark if uses <= 2 else f"{uses} times")
    return Drawing(graph)


def _lines(node: Node, passes: Passes | None) -> list[Line]:
    name = getattr(node, "name", None)
    name = passes.names.get(node) if passes and name is None else name
    title = [str(part) for part in (name, node.op.name if node.parents else None) if part is not None]
    lines = [(" = ".join(title) or "leaf", "black")]
    value, grad = (passes.values.get(node), passes.gradients.get(node)) if passes else (None, node.grad)
    if node.dtype != object and (value is None or node.shape):
        lines.append(
            (str(node.shape or "scalar") + ("" if node.dtype == float else f" {node.dtype}"), "gray30")
        )
    if value is not None:
        lines += [(line, "#15803d") for line in _numbers("value", value)]
    if isinstance(grad, np.ndarray | np.generic):
        lines += [(line, "#b91c1c") for line in _numbers("grad", grad)]
    return lines


def _constant(node: Node, position: int, passes: Passes | None) -> list[str]:
    """Its name and, if it is small, its value. A Tensor's graph has kept neither."""
    if not passes or node not in passes.arguments:
        return ["constant"]
    value = passes.arguments[node][position]
    name = passes.names.get(id(value))
    return (
        _numbers(name, value) if np.size(value) <= _MOST_ENTRIES else [name or "constant", str(value.shape)]
    )


def _numbers(name: str | None, x: Value) -> list[str]:
    """A few entries, with a line for each row of a matrix, or the norm of many."""
    if np.size(x) > _MOST_ENTRIES:
        return [f"‖{name}‖ = {np.linalg.norm(np.ravel(x).astype(complex)):.3g}"]
    # Adding 0 turns −0 into 0.
    entries = np.array([f"{entry + 0:.3g}" for entry in np.ravel(x)]).reshape(np.shape(x))
    text = np.array2string(entries, 200, separator=", ").replace("'", "")
    rows = text.splitlines() if np.ndim(x) == 2 and 1 not in x.shape else [text]
    first, *others = (" ".join(row.split()) for row in rows)
    return [f"{name} = {first}" if name else first, *others]


def _label(lines: list[Line]) -> str:
    """Graphviz's HTML-like markup, which can give each line a colour."""
    return (
        "<" + "<br/>".join(f'<font color="{colour}">{_escaped(text)}</font>' for text, colour in lines) + ">"
    )


def _escaped(text: str) -> str:
    """`text` as Graphviz will show it letter for letter."""
    text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
    text = text if len(text) <= _LONGEST_LINE else text[: _LONGEST_LINE - 1] + "…"
    return html.escape(text or " ").replace("\\", "\\\\")
