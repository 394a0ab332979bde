import shutil
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import autograd_mini as ag
from autograd_mini import Tensor, nn

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz's dot")


def shown(drawing):
    """The lines of text in each node of the rendered picture, and its edges by their nodes' first lines."""
    groups = list(ElementTree.fromstring(drawing._repr_svg_().encode()).iterfind(".//{*}g"))
    nodes = {
        g.findtext("{*}title"): [text.text for text in g.iterfind("{*}text")]
        for g in groups
        if g.get("class") == "node"
    }
    edges = [g.findtext("{*}title").split("->") for g in groups if g.get("class") == "edge"]
    return sorted(nodes.values()), {(nodes[a][0], nodes[b][0]) for a, b in edges}


def example():
    w = Tensor([1.0, 2.0], requires_grad=True, name="w")
    h = w * 3
    h.name = "h"
    h.retain_grad()
    return np.sum(h * h)


@needs_dot
def test_shows_names_shapes_and_then_gradients():
    loss = example()
    others = [["constant"], ["multiply", "(2,)"], ["sum", "scalar"]]
    edges = {
        ("w", "h = multiply"),
        ("constant", "h = multiply"),
        ("h = multiply", "multiply"),
        ("multiply", "sum"),
    }
    assert shown(ag.draw(loss)) == (sorted([*others, ["w", "(2,)"], ["h = multiply", "(2,)"]]), edges)
    loss.backward()
    kept = [["w", "(2,)", "grad = [18, 36]"], ["h = multiply", "(2,)", "grad = [6, 12]"]]
    assert shown(ag.draw(loss)) == (sorted(others + kept), edges)


@needs_dot
def test_a_large_gradient_shows_as_its_norm():
    w = Tensor(np.ones((3, 3), np.float32), requires_grad=True)
    w.sum().backward()
    assert shown(ag.draw(w))[0] == [["leaf", "(3, 3) float32", "‖grad‖ = 3"]]


@needs_dot
@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(
            (name, name)
            for name in ['a"]; b [label="c', "end\\", '\\"', r"\N\G\l", "<b>x</b>", "&amp;", "δ¹{|}", "node"]
        ),
        ("two\nlines\0", r"two\nlines\x00"),
        ("x" * 20000, "x" * 79 + "…"),
    ],
    ids=range(10),
)
def test_awkward_names_stay_text(name, text):
    assert shown(ag.draw(Tensor(1.0, requires_grad=True, name=name)))[0] == [[text, "scalar"]]


def test_a_huge_graph_is_cut_to_a_stated_size():
    x = Tensor(1.0, requires_grad=True)
    for _ in range(20_000):
        x = -x
    for drawing, size in (ag.draw(x), 200), (ag.draw(x, max_nodes=5), 5):
        assert str(drawing).count("negative") == size
        assert f"Cut to the {size} nodes nearest the output, of 20,001." in str(drawing)


def test_draws_inside_grad():
    sources = []
    ag.grad(lambda x: sources.append(str(ag.draw(np.tanh(x)))) or x)(1.0)
    assert "tanh" in sources[0]


@needs_dot
@pytest.mark.parametrize(
    ("name", "start"), [("g.dot", b"digraph"), ("g.svg", b"<?xml"), ("g.PNG", b"\x89PNG")]
)
def test_saves_one_file(tmp_path, name, start):
    ag.draw(example()).save(str(tmp_path / name))
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert (tmp_path / name).read_bytes().startswith(start)


def test_a_missing_dot_is_explained_and_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "g.svg").write_text("old")
    with pytest.raises(RuntimeError, match="`dot` program.*install graphviz"):
        ag.draw(example()).save(tmp_path / "g.svg")
    assert (tmp_path / "g.svg").read_text() == "old"
    ag.draw(example()).save(tmp_path / "g.dot")
    assert "multiply" in (tmp_path / "g.dot").read_text("utf-8")


def test_a_missing_package_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "graphviz", None)
    with pytest.raises(ModuleNotFoundError, match=r"\.\[draw\]"):
        ag.draw(example())


@needs_dot
@pytest.mark.parametrize("number", [int, float])
def test_a_function_shows_each_value_and_gradient(number):
    def f(x, y, z):
        q = x + y
        return q * z - 0.5

    nodes, edges = shown(ag.draw(f, *map(number, (-2, 5, -4))))
    assert nodes == [
        ["0.5"],
        ["multiply", "value = -12", "grad = 1"],
        ["q = add", "value = 3", "grad = -4"],
        ["subtract", "value = -12.5", "grad = 1"],
        ["x", "value = -2", "grad = -4"],
        ["y", "value = 5", "grad = -4"],
        ["z", "value = -4", "grad = 3"],
    ]
    assert {("x", "q = add"), ("z", "multiply"), ("0.5", "subtract")} <= edges


@needs_dot
def test_arrays_containers_and_constants():
    small, large = np.array([[1.0, 2.0], [3.0, 4.0]]), np.ones((9, 2))

    def f(params, depth):
        h = params["w"]
        for _ in range(depth):
            h = small @ h
        return np.sum(large @ h) * params["scales"][0]

    nodes, _ = shown(ag.draw(f, {"w": np.array([1, -1]), "scales": [2.0]}, 1))
    for node in (
        ["w", "(2,)", "value = [1, -1]", "grad = [72, 108]"],
        ["scales[0]", "value = 2", "grad = -18"],
        ["small = [[1, 2],", "[3, 4]]"],
        ["large", "(9, 2)"],
        ["matmul", "(9,)", "‖value‖ = 6", "‖grad‖ = 6"],
    ):
        assert node in nodes


@needs_dot
def test_a_models_parameters_are_named_and_left_as_they_were():
    model = nn.Sequential(nn.Linear(2, 1), nn.Tanh())
    x = Tensor([1.0, 2.0], requires_grad=True)
    titles = [lines[0] for lines in shown(ag.draw(model, x))[0]]
    assert {"0.weight", "0.bias"} <= set(titles)
    assert all(p.grad is None for p in (x, *model.parameters()))


def test_data_that_plain_numpy_needs_stays_plain():
    assert "grad = [1, 2]" in str(ag.draw(lambda w, X: np.asarray(X) @ w, np.ones(2), np.array([1.0, 2.0])))


def test_an_output_that_is_not_a_scalar_has_values_only():
    source = str(ag.draw(np.exp, np.zeros(2)))
    assert "value = [1, 1]" in source and "grad =" not in source and "not a scalar" in source


def test_bad_input(tmp_path):
    with pytest.raises(TypeError, match="needs a Tensor"):
        ag.draw(np.ones(2))
    with pytest.raises(ValueError, match="no graph"):
        ag.draw(Tensor(1.0))
    with pytest.raises(ValueError, match="no graph"):
        ag.draw(lambda x: 2.0, 1.0)
    with pytest.raises(TypeError, match="one result"):
        ag.draw(lambda x: (x, x), 1.0)
    with pytest.raises(ValueError, match="max_nodes"):
        ag.draw(example(), max_nodes=0)
    with pytest.raises(ValueError, match=r"\.dot, \.svg or \.png"):
        ag.draw(example()).save(tmp_path / "g.jpg")
