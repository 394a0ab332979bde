"""A built wheel works on its own, away from the checkout and with nothing but NumPy."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parent.parent

TRAINING = """
import numpy as np
import autograd_mini as ag
from autograd_mini import nn, optim

X = np.random.default_rng(0).normal(size=(100, 2))
y = (X[:, 0] * X[:, 1] > 0).astype(int)
nn.seed(0)
model = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 2))
opt = optim.Adam(model.parameters(), lr=0.05)

@ag.jit
def step():
    opt.zero_grad()
    nn.cross_entropy(model(X), y).backward()
    opt.step()

for _ in range(200):
    step()
print(ag.__file__, np.mean(model(X).argmax(axis=1) == y), sep="\\n")
"""

EXTRAS = {
    "native": "ag.jit(abs, backend='native')",
    "testing": "ag.testing.strategies",
    "io": "ag.nn.save(ag.nn.Linear(1, 1), 'model.safetensors')",
    "draw": "ag.draw(ag.Tensor(1.0, requires_grad=True) * 2)",
    "dask": "ag.distributed.value_and_grad(abs, [(1.0,)], None)",
    "scipy": "ag.scipy",
}

TYPES = """
from typing import assert_type
import numpy as np
import autograd_mini as ag
from autograd_mini import Tensor, nn, optim

w = Tensor(np.zeros(3), requires_grad=True)
assert_type((2 * w @ np.ones((3, 2)) - 1).T[0].exp().sum(axis=0), Tensor)
assert_type(ag.nn.Linear(1, 2).weight, nn.Parameter)
optim.Adam(nn.Linear(1, 2).parameters(), lr=0.1).step()
ag.jit(ag.vmap(ag.grad(np.sum)))(w)
print(ag.explain, ag.source, ag.draw, ag.detect_anomaly, ag.testing.gradcheck, ag.manual.backprop)
print(ag.distributed.value_and_grad)
ag.jti  # type: ignore[attr-defined]
w.backwards()  # type: ignore[attr-defined]
w.sum(axsi=0)  # type: ignore[call-arg]
(w * 2).max(dim=0)  # type: ignore[call-arg]
w.reshape(2, ordr="C")  # type: ignore[call-arg]
def loss(w: np.ndarray, scale: float) -> float:
    return scale
x = np.ones(2)
ag.jit(ag.value_and_grad(loss))(x, scale=2.0)
ag.grad(loss)(x)  # type: ignore[call-arg]
ag.hessian(loss)(x, "two")  # type: ignore[arg-type]
ag.jit(loss)(x, 2.0).upper()  # type: ignore[attr-defined]
ag.jit(ag.grad(loss))(x, scal=2.0)  # type: ignore[call-arg]
ag.checkpoint(loss)(x, 1.0, 2.0)  # type: ignore[call-arg]
layer = nn.load(nn.Linear(3, 2), "path")
nn.CrossEntropyLoss()(nn.ReLU()(layer([1, 2, 3])), 0).backward()
nn.Sequential(layer, np.tanh, nn.Dropout())(w).sum()
nn.save({"model": layer, "opt": optim.SGD([{"params": [w], "lr": 0.1}]), "epoch": 1}, "path")
optim.gradient_descent(lambda p: np.sum(p["w"]), {"w": np.ones(2)}).params["w"].sum()
layer(w, w)  # type: ignore[call-arg]
nn.softmax(w).backwards()  # type: ignore[union-attr]
nn.cross_entropy(w, 0, axis="last")  # type: ignore[arg-type]
optim.SGD([np.ones(2)])  # type: ignore[arg-type]
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder that holds the unpacked wheel and NumPy."""
    site = tmp_path_factory.mktemp("site")
    (wheel,) = WheelBuilder(str(ROOT)).build(
        directory=str(tmp_path_factory.mktemp("dist")), versions=["standard"]
    )
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    for folder in Path(np.__file__).parent.parent.glob("numpy*"):
        (site / folder.name).symlink_to(folder)
    return site


def python(site, *args):
    env = {**os.environ, "PYTHONPATH": str(site), "AUTOGRAD_MINI_BACKEND": ""}
    return subprocess.run([sys.executable, *args], cwd=site.parent, env=env, capture_output=True, text=True)


def test_the_wheel_has_every_file_of_the_package(site):
    def files(root):
        found = (root / "autograd_mini").rglob("*.*")
        return {path.relative_to(root) for path in found if path.suffix in (".py", ".ll", ".typed")}

    assert files(site) == files(ROOT) > {Path("autograd_mini/py.typed")}


def test_it_trains_a_model_with_numpy_alone(site):
    run = python(site, "-S", "-c", TRAINING)  # -S hides site-packages
    assert run.returncode == 0, run.stderr
    path, accuracy = run.stdout.splitlines()
    assert Path(path).is_relative_to(site)
    assert float(accuracy) > 0.95


@pytest.mark.parametrize(("extra", "use"), EXTRAS.items(), ids=EXTRAS)
def test_a_missing_extra_names_its_install_command(site, extra, use):
    assert (
        f'pip install ".[{extra}]"' in python(site, "-S", "-c", f"import autograd_mini as ag; {use}").stderr
    )


def test_a_users_script_is_type_checked(site):
    run = python(site, "-m", "mypy", "--strict", "-c", TYPES)
    assert run.returncode == 0, run.stdout + run.stderr
