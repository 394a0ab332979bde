"""run.py, the README's first command."""

import sys
import tomllib
import venv

import pytest
from packaging.requirements import Requirement

import run

PROJECT = tomllib.loads((run.ROOT / "pyproject.toml").read_text())["project"]


@pytest.fixture
def created(monkeypatch):
    """The options of each environment that is made. They are made without pip, which is slow to install."""
    calls, create = [], venv.create

    def record(folder, **options):
        calls.append(options)
        create(folder, **options | {"with_pip": False})

    monkeypatch.setattr(venv, "create", record)
    return calls


def test_an_old_python_is_told_what_is_needed(monkeypatch):
    monkeypatch.setattr(sys, "version_info", (3, 9, 6))
    oldest = PROJECT["requires-python"].removeprefix(">=")
    assert run.main(["digits"]) == f"autograd_mini needs Python {oldest} or later, and this is 3.9."


def test_a_working_environment_is_reused(tmp_path, created, monkeypatch):
    (tmp_path / "pip.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert run.prepare(tmp_path / "env") == run.prepare(tmp_path / "env")
    assert len(created) == 1


@pytest.mark.parametrize("fault", ["no pip", "no interpreter", "another version"])
def test_a_stale_environment_is_rebuilt_and_an_unfinished_one_completed(
    tmp_path, created, monkeypatch, fault
):
    python = run.prepare(tmp_path)
    (tmp_path / "package").touch()
    if fault == "no interpreter":
        python.unlink()
    elif fault == "another version":
        monkeypatch.setattr(run, "sys", type("sys", (), {"platform": sys.platform, "version_info": (3, 99)}))
    assert run.succeeds(run.prepare(tmp_path), "pass")
    assert [options["with_pip"] for options in created] == [True, True]
    assert (tmp_path / "package").exists() == (fault == "no pip")


def test_on_windows_the_interpreter_ends_in_exe(tmp_path, monkeypatch):
    monkeypatch.setattr(venv, "create", lambda *args, **options: None)
    monkeypatch.setattr(run, "sys", type("sys", (), {"platform": "win32", "version_info": (3, 11)}))
    assert run.prepare(tmp_path) == tmp_path / "Scripts" / "python.exe"


@pytest.mark.parametrize(
    ("system", "processor", "python", "newest"),
    [
        ("darwin", "x86_64", "3.13", ["0.45.1"]),
        ("darwin", "x86_64", "3.14", []),
        ("darwin", "arm64", "3.14", ["0.50.0"]),
        ("linux", "x86_64", "3.11", ["0.50.0"]),
    ],
)
def test_llvmlite_is_asked_for_only_where_it_has_a_wheel(system, processor, python, newest):
    platform = {"sys_platform": system, "platform_machine": processor, "python_version": python}
    needs = map(Requirement, PROJECT["optional-dependencies"]["native"])
    releases = ["0.44.0", "0.45.1", "0.50.0"]
    assert [max(n.specifier.filter(releases)) for n in needs if n.marker.evaluate(platform)] == newest
