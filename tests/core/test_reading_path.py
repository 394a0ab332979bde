"""`core/` and the plain rules are a whole engine, and `core/` knows nothing of what is built on it."""

import ast
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import autograd_mini

PACKAGE = Path(autograd_mini.__file__).parent
CORE = sorted((PACKAGE / "core").glob("*.py"))

STUDENTS_PROGRAM = """
import sys
import numpy as np
import engine.ops.basic
from engine.core.tensor import Tensor

rng = np.random.default_rng(0)

W, h, d = Tensor(rng.normal(size=(3, 2)), requires_grad=True), rng.normal(size=2), np.eye(3)[1]
x = W @ h
x.retain_grad()
p = np.exp(x) / np.sum(np.exp(x))
(-np.sum(d * np.log(p))).backward()
e = np.exp(W._value @ h)
np.testing.assert_allclose(x.grad, e / e.sum() - d, rtol=1e-12)
np.testing.assert_allclose(W.grad, np.outer(e / e.sum() - d, h), rtol=1e-12)

for shape in (3,), (3, 1):
    X, y, start, alpha = rng.normal(size=(9, 3)), rng.normal(size=(9, *shape[1:])), rng.normal(size=shape), 0.7
    w = Tensor(start, requires_grad=True)
    e = y - alpha * X @ w
    (0.5 * e.T @ e).backward()
    np.testing.assert_allclose(w.grad, -alpha * X.T @ (y - alpha * X @ start), rtol=1e-12)

b = Tensor([1.0, 2.0], requires_grad=True)
(b * np.ones((5, 2))).sum().backward()
np.testing.assert_array_equal(b.grad, [5, 5])
print("autograd_mini" in sys.modules)
"""


def test_the_core_and_one_file_of_rules_give_the_textbook_gradients(tmp_path):
    shutil.copytree(PACKAGE / "core", tmp_path / "engine" / "core")
    (tmp_path / "engine" / "ops").mkdir()
    shutil.copy(PACKAGE / "ops" / "basic.py", tmp_path / "engine" / "ops")
    assert subprocess.check_output([sys.executable, "-c", STUDENTS_PROGRAM], cwd=tmp_path).strip() == b"False"


@pytest.mark.parametrize("path", CORE, ids=lambda path: path.name)
def test_the_core_names_nothing_above_it(path):
    text = path.read_text("utf-8")
    imports = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.ImportFrom)]
    assert not [node.module for node in imports if node.level > 1]
    assert not re.findall(r"(?i)trac(?:e|ing)|view|mask|batch|watch|anomal|\bjit\b|vmap", text)
