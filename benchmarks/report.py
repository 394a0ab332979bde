"""Markdown tables and a chart, from {workload: {engine: cell}}."""

import importlib.metadata
import os
import platform
from pathlib import Path
from statistics import geometric_mean

from .engines import MODULES
from .suites import FIRST_CALL_LIMIT, RESPELLING_LIMIT, SUITES

METRICS = {
    "time": ("Time per call, µs (² where two cores were faster)", 1e6),
    "first": ("First call, ms, after start-up: the engine's imports and one tiny program", 1e3),
    "memory": ("Peak memory, MiB: growth of the process over the first call, compiling included", 2**-20),
}
MEMORY_FLOOR = 2**20  # resident memory is too coarse to compare below this


def machine():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine())
    installed = {package.name: package.version for package in importlib.metadata.distributions()}
    names = ("numpy", "llvmlite", "jax", "torch", "pytensor", "autograd")
    versions = ", ".join(f"{name} {installed[name]}" for name in names if name in installed)
    return f"{cpu}, {len(os.sched_getaffinity(0))} cores; Python {platform.python_version()}, {versions}"


def ratios(goal, table):
    """For each workload that both sides finished, the best peer's figure over ours."""
    found, floor = {}, MEMORY_FLOOR if goal.metric == "memory" else 0
    for name, row in table.items():
        figures = {
            engine: max(cell[goal.metric], floor) for engine, cell in row.items() if goal.metric in cell
        }
        peers = [figures[peer] for peer in goal.peers if peer in figures]
        if peers and goal.engine in figures:
            found[name] = min(peers) / figures[goal.engine]
    return found


def title(goal):
    return f"{goal.engine} vs {goal.peers[0] if len(goal.peers) == 1 else 'fastest peer'}"


def number(x):
    return f"{x:,.0f}" if x >= 100 else f"{x:.1f}" if x >= 10 else f"{x:.2f}"


def ratio_text(goal, ratio):
    return f"{number(1 / ratio)}× its time" if goal.peers == ("numpy-value",) else f"{number(ratio)}×"


def cell_text(cell, metric):
    if metric not in cell:
        return cell.get("status") or {True: "agrees", False: "unchecked", None: "–"}[cell.get("checked")]
    return number(cell[metric] * METRICS[metric][1]) + (
        "²" if metric == "time" and cell["cores"] == 2 else ""
    )


def grid(header, rows):
    rows = [header, *rows]
    widths = [max(4, *(len(row[i]) for row in rows)) for i in range(len(header))]
    rows.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    padded = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return "".join(f"| {' | '.join(row)} |\n" for row in padded)


def figures(metric, table, goals):
    engines = [engine for engine in MODULES if any(engine in row for row in table.values())]
    columns = [(goal, found) for goal in goals if goal.metric == metric and (found := ratios(goal, table))]
    rows = [
        [name, *(cell_text(row.get(engine, {}), metric) for engine in engines)]
        + [ratio_text(goal, found[name]) if name in found else "–" for goal, found in columns]
        for name, row in table.items()
    ]
    if metric == "first":
        times = [[row[e]["start_up"] for row in table.values() if "first" in row.get(e, {})] for e in engines]
        rows.append(
            ["(start-up)", *(number(1e3 * min(t)) if t else "–" for t in times), *[""] * len(columns)]
        )
    return grid(["Workload", *engines, *(title(goal) for goal, _ in columns)], rows)


def verdicts(table, goals):
    rows = []
    for goal in goals:
        entered = {name: row for name, row in table.items() if name.endswith(goal.suffix)}
        if not (found := ratios(goal, entered)):
            continue
        mean, worst = geometric_mean(found.values()), min(found, key=found.get)
        met = mean >= (goal.mean or 0) and found[worst] >= (goal.worst or 0)
        verdict = "–" if not (goal.mean or goal.worst) else "met" if met else "MISSED"
        absent = [p for p in goal.peers if any(goal.metric not in row.get(p, {}) for row in entered.values())]
        if len(found) < len(entered):
            verdict += f" (on {len(found)} of {len(entered)})"
        elif absent:
            verdict += f" (gaps in {', '.join(absent)})"
        targets = [ratio_text(goal, x) if x else "–" for x in (goal.mean, goal.worst)]
        results = ratio_text(goal, mean), f"{ratio_text(goal, found[worst])} {worst}"
        rows.append(
            [f"{goal.metric}: {title(goal)}", results[0], targets[0], results[1], targets[1], verdict]
        )
    cells = {name: row.get("jit", {}) for name, row in table.items()}
    if first := {name: cell["first"] + cell["start_up"] for name, cell in cells.items() if "first" in cell}:
        worst = max(first, key=first.get)
        verdict = "met" if first[worst] <= FIRST_CALL_LIMIT else "MISSED"
        result = f"{first[worst]:.2f} s {worst}"
        rows.append(["first: jit with start-up", "", "", result, f"{FIRST_CALL_LIMIT:g} s", verdict])
    times = {name: cell["time"] for name, cell in cells.items() if "time" in cell}
    if losses := {
        name: time / times[other] for name, time in times.items() if (other := f"{name}-respelled") in times
    }:
        worst = max(losses, key=losses.get)
        verdict = "met" if losses[worst] <= RESPELLING_LIMIT else "MISSED"
        result = f"{number(losses[worst])}× its time {worst}"
        rows.append(["time: jit vs its respelling", "", "", result, f"{RESPELLING_LIMIT}× its time", verdict])
    return grid(["Comparison", "Geometric mean", "Goal", "Worst", "Goal", "Verdict"], rows) if rows else ""


def notes(table):
    groups = {}
    for name, row in table.items():
        for engine, cell in row.items():
            if "status" in cell:
                groups.setdefault(f"{engine} {cell['status']}: `{cell['why']}`", []).append(name)
            elif cell.get("checked") is False:
                groups.setdefault(f"{engine} is unchecked, as no peer ran", []).append(name)
    return "".join(f"- {note} ({', '.join(names)})\n" for note, names in groups.items())


def markdown(suite, table):
    goals, parts = SUITES[suite].goals, [f"## {suite}\n"]
    if not any("time" in cell for row in table.values() for cell in row.values()):
        return "\n".join([*parts, figures("time", table, []), notes(table)])
    for metric, (heading, _) in METRICS.items():
        if any(goal.metric == metric for goal in goals):
            parts += [f"{heading}\n", figures(metric, table, goals)]
    return "\n".join(filter(None, [*parts, verdicts(table, goals), notes(table)]))


def chart(tables, path):
    """One panel of speed-ups for each suite, on a logarithmic axis."""
    from matplotlib.figure import Figure

    heights = [len(table) + 3 for table in tables.values()]
    figure = Figure(figsize=(8, 0.36 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(tables), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (suite, table) in zip(panels, tables.items()):
        names = list(table)
        goals = [goal for goal in SUITES[suite].goals if goal.metric == "time" and ratios(goal, table)]
        for i, goal in enumerate(goals):
            found = ratios(goal, table)
            places = [names.index(name) - 0.4 + 0.8 * (i + 0.5) / len(goals) for name in found]
            label = f"{title(goal)}: {geometric_mean(found.values()):.1f}×"
            axes.barh(places, [ratio - 1 for ratio in found.values()], 0.8 / len(goals), left=1, label=label)
        axes.use_sticky_edges = False
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}×")
        axes.set_yticks(range(len(names)), names)
        axes.set(title=suite, xlabel="times faster", ylim=(len(names) - 0.5, -0.5))
        axes.legend(title="geometric mean", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figure.savefig(path, dpi=150)
