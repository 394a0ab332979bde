"""The packages on top of the engine use no more of it than a user's own package could."""

import ast
import importlib.util
from pathlib import Path

import pytest

import autograd_mini as ag
from autograd_mini import extend

ROOT = Path(ag.__file__).parent
UPPER = ["nn", "optim", "testing", "distributed"]
PUBLIC = {*ag.__all__, "extend", *(f"extend.{name}" for name in extend.__all__)}
TENSOR_INTERNALS = {name for name in dir(ag.Tensor) if name.startswith("_") and not name.endswith("__")}


def imported_names(node, package):
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        return [f"{module}.{alias.name}" for alias in node.names]
    return []


def internals_used(source, package):
    nodes = list(ast.walk(ast.parse(source)))
    names = [name.partition(".") for node in nodes for name in imported_names(node, package)]
    ours = {name for top, _, name in names if top == "autograd_mini" and name}
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    return {name for name in ours - PUBLIC if name.split(".")[0] not in UPPER} | attributes & TENSOR_INTERNALS


@pytest.mark.parametrize("name", UPPER)
def test_only_public_names_and_extend_are_used(name):
    for path in list((ROOT / name).rglob("*.py")) or [ROOT / f"{name}.py"]:
        package = ".".join(path.parent.relative_to(ROOT.parent).parts)
        assert not internals_used(path.read_text("utf-8"), package), path


@pytest.mark.parametrize(
    "source",
    [
        "from ..core.tensor import apply",
        "from .. import ops",
        "from ..extend import _Tensor",
        "def f():\n    import autograd_mini.compiler",
        "t._node",
    ],
)
def test_a_use_of_internals_is_noticed(source):
    assert internals_used(source, "autograd_mini.nn")
