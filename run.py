"""Sets up a virtual environment in .venv, then runs the digits example or the tests in it.

python3 run.py digits
python3 run.py test [pytest's options]
"""

import subprocess
import sys
import venv
from pathlib import Path

OLDEST_PYTHON = (3, 11)
ROOT = Path(__file__).resolve().parent
JOBS = {
    "digits": ("examples", ["examples/digits.py"]),
    "test": ("dev", ["-m", "pytest", "-q", "-n", "auto", "--maxprocesses", "4"]),
}


def succeeds(python, code):
    try:
        return subprocess.run([python, "-c", code], capture_output=True).returncode == 0
    except OSError:
        return False


def prepare(folder):
    """The interpreter of a virtual environment in `folder` that has pip and this version of Python."""
    is_windows = sys.platform == "win32"
    python = folder / ("Scripts/python.exe" if is_windows else "bin/python")
    same_version = f"import sys; sys.exit(sys.version_info[:2] != {sys.version_info[:2]})"
    is_stale = (folder / "pyvenv.cfg").exists() and not succeeds(python, same_version)
    if is_stale:
        print(f"Rebuilding {folder}, whose Python is gone or is another version.", flush=True)
    if is_stale or not succeeds(python, "import pip"):
        venv.create(folder, clear=is_stale, with_pip=True, symlinks=not is_windows)
    return python


def main(arguments):
    if sys.version_info < OLDEST_PYTHON:
        return "autograd_mini needs Python {}.{} or later, and this is {}.{}.".format(
            *OLDEST_PYTHON, *sys.version_info[:2]
        )
    if not arguments or arguments[0] not in JOBS:
        return __doc__
    extra, command = JOBS[arguments[0]]
    print(f"Installing into {ROOT / '.venv'} ...", flush=True)
    python = prepare(ROOT / ".venv")
    # An older release with a wheel is better than a newer one that needs a compiler.
    install = [python, "-m", "pip", "install", "--quiet", "--prefer-binary", "--editable", f".[{extra}]"]
    return subprocess.call(install, cwd=ROOT) or subprocess.call([python, *command, *arguments[1:]], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
