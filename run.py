"""Sets up a virtual environment in .venv, then runs the digits example or the tests in it.

python3 run.py digits
python3 run.py test [pytest's options]
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin") / "python"
JOBS = {
    "digits": ("examples", ["examples/digits.py"]),
    "test": ("dev", ["-m", "pytest", "-q", "-n", "auto", "--maxprocesses", "4"]),
}

if len(sys.argv) < 2 or sys.argv[1] not in JOBS:
    sys.exit(__doc__)
extra, command = JOBS[sys.argv[1]]
print(f"Installing into {ROOT / '.venv'} ...", flush=True)
if not PYTHON.exists():
    venv.create(ROOT / ".venv", with_pip=True, symlinks=os.name != "nt")
install = [PYTHON, "-m", "pip", "install", "--quiet", "--editable", f".[{extra}]"]
sys.exit(subprocess.call(install, cwd=ROOT) or subprocess.call([PYTHON, *command, *sys.argv[2:]], cwd=ROOT))
