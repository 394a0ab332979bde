"""Every Python block in the manual runs, and prints what the text block after it shows."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import pytest

import autograd_mini

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8")
]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\s*^```text\n(.*?)^```$)?", re.DOTALL | re.MULTILINE)
MODULES = [
    importlib.import_module(m.name) for m in pkgutil.walk_packages(autograd_mini.__path__, "autograd_mini.")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for code, shown in BLOCK.findall(page.read_text("utf-8")):
        exec(compile(code, page.name, "exec"), namespace)
        printed = capsys.readouterr().out
        assert printed.strip() == shown.strip() or not shown


def test_docstrings():
    # The drop-in namespaces carry NumPy's and SciPy's own docstrings.
    ours = [module for module in MODULES if module.__name__.split(".")[1] not in ("numpy", "scipy")]
    results = [doctest.testmod(module) for module in ours]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0
