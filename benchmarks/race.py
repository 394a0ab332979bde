"""Races autograd_mini against JAX, PyTorch, PyTensor and HIPS autograd, and prints Markdown. Linux only."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from benchmarks import report  # noqa: E402
from benchmarks.engines import MODULES  # noqa: E402
from benchmarks.suites import OURS, SKIPPED, SUITES  # noqa: E402
from benchmarks.workloads import builders  # noqa: E402

REFERENCES = ["torch", "jax", "autograd"]  # results are checked against the first that runs the workload


def environment(cores):
    env = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    env |= {f"{library}_NUM_THREADS": str(cores) for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
    env |= {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": f"--xla_cpu_multi_thread_eigen={str(cores > 1).lower()}"}
    return env


def run_pinned(engine, names, cores, folder, options, budget, is_reference=False):
    """A cell for each name."""
    if not names:
        return {}
    job = {"engine": engine, "names": names, "folder": folder, "is_reference": is_reference}
    job |= {"scale": options.scale, "timeout": options.timeout, "budget": budget}
    subprocess.check_call(
        [sys.executable, "-m", "benchmarks.measure", json.dumps(job)],
        cwd=ROOT,
        env=environment(cores),
        stdout=sys.stderr,
        preexec_fn=lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-cores:]),
    )
    return dict(zip(names, json.loads(Path(folder, "cells").read_text())))


def better(old, new):
    """The faster of two runs, with the quicker first call. A fault in either one is never hidden."""
    if "status" in new or "time" not in old:
        return new
    return min(old, new, key=lambda cell: cell["time"]) | {"first": min(old["first"], new["first"])}


def race(suite, names, engines, options):
    """{workload: {engine: cell}}."""
    names = [f"{suite}/{name}" for name in names]
    table = {name: {} for name in names}
    for (engine, name), why in SKIPPED.items():
        if engine in engines and name in names:
            table[name][engine] = {"status": "skipped", "why": why}
    with tempfile.TemporaryDirectory() as folder:
        unchecked = names
        for peer in REFERENCES:
            cells = run_pinned(peer, unchecked, max(options.cores), folder, options, 0, is_reference=True)
            unchecked = [name for name in unchecked if "checked" not in cells[name]]
        for engine in engines:
            for cores in options.cores:
                print(f"{suite}: {engine} on {cores} core(s)", file=sys.stderr)
                left = [name for name in names if "status" not in table[name].get(engine, {})]
                for name, cell in run_pinned(engine, left, cores, folder, options, options.budget).items():
                    table[name][engine] = better(table[name].get(engine, {}), cell | {"cores": cores})
    return {name.split("/")[1]: row for name, row in table.items()}


def parse():
    def words(text):
        return text.split(",")

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "suites", nargs="*", default=["core"], metavar="suite", help=f"of {', '.join(SUITES)} (default: core)"
    )
    add("--only", type=words, help="workloads with any of these in their names, such as mlp,gmm")
    add("--engines", type=words, help=f"of {', '.join(MODULES)} (default: the suite's own)")
    add("--scale", type=int, default=1, help="multiply each workload's work by this")
    add("--cores", type=lambda text: [int(n) for n in words(text)], help="core counts to try (default: 1,2)")
    add(
        "--quick",
        action="store_true",
        help="0.1 s of timing on one core, in place of 0.3 s on one and on two",
    )
    add("--check", action="store_true", help="only check that the results agree, and time nothing")
    add("--timeout", type=int, default=120, help="seconds for a workload, compiling included (default: 120)")
    add("--json", type=Path, metavar="FILE", help="save the measurements")
    add("--reuse", type=Path, metavar="FILE", help="take engines not raced now from saved measurements")
    add("--chart", type=Path, metavar="FILE", help="save a chart of the ratios, with matplotlib")
    options = parser.parse_args()
    available = len(os.sched_getaffinity(0))
    options.cores = options.cores or ([1] if options.quick or options.check or available < 2 else [1, 2])
    options.budget = 0 if options.check else 0.1 if options.quick else 0.3
    if unknown := (set(options.suites) - set(SUITES)) | (set(options.engines or ()) - set(MODULES)):
        parser.error(f"unknown suites or engines: {', '.join(sorted(unknown))}")
    if options.scale < 1 or not all(1 <= n <= available for n in options.cores):
        parser.error(f"--scale must be at least 1, and --cores from 1 to {available}")
    options.names = {
        suite: names
        for suite in options.suites
        if (names := [name for name in builders(suite) if any(part in name for part in options.only or [""])])
    }
    if not options.names:
        parser.error("--only matches no workload of these suites")
    options.saved = json.loads(options.reuse.read_text()) if options.reuse else {"suites": {}}
    if options.saved.get("scale", options.scale) != options.scale:
        parser.error(f"{options.reuse} was measured at another scale")
    return options


def main():
    options, tables = parse(), {}
    machine = report.machine()
    print(f"{machine}. Scale {options.scale}.\n")
    if options.reuse:
        print(f"**Engines not raced now are from {options.reuse}, so the ratios are only a guide.**\n")
    for suite, names in options.names.items():
        table = race(suite, names, options.engines or SUITES[suite].engines, options)
        earlier = options.saved["suites"].get(suite, {})
        tables[suite] = {name: earlier.get(name, {}) | row for name, row in table.items()}
        print(report.markdown(suite, tables[suite]), flush=True)
        if options.json:
            options.json.write_text(
                json.dumps({"machine": machine, "scale": options.scale, "suites": tables})
            )
    if options.chart:
        report.chart(tables, options.chart)
    cells = [(e, cell) for table in tables.values() for row in table.values() for e, cell in row.items()]
    return int(any("status" in cell for engine, cell in cells if engine in OURS))


if __name__ == "__main__":
    sys.exit(main())
