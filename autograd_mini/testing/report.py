"""The message of a failed `check_backprop` or `check_layer`."""

import numpy as np

from .comparisons import KINK, Comparison
from .diagnoses import Parameter, diagnose
from .differences import KinkError
from .mistakes import FACTOR, Findings, find_mistakes, lines


class BackpropError(AssertionError):
    """A hand-written gradient is wrong. The message is the whole report.

    `wrong` maps the name of each wrong parameter to its diagnosis, and `mistakes` has a sentence for each
    mistake that reproduces the gradient.
    """

    wrong: dict[str, str]
    mistakes: list[str]


def failure(failed: Comparison, other: Comparison | None) -> AssertionError:
    """`other` is the comparison at the other point, which helps to tell mistakes apart."""
    parameters, batch = failed.parameters, failed.subject.batch_size()
    diagnoses = {
        p: (not failed.obstacle and failed.second_opinion(p))
        or diagnose(p, [q for q in parameters if q is not p], batch)
        for p in failed.wrong()
    }
    table = _table(parameters, diagnoses)
    if set(diagnoses.values()) == {KINK}:
        return KinkError(f"The gradients differ on a kink. Check at a point nearby.\n\n{table}")
    heading = f"The gradient is wrong for {len(diagnoses)} of {len(parameters)} parameters"
    heading += f", {failed.where}." if failed.where else "."
    if other and other.passes and failed.coarse:
        heading += (
            "\nIt passes at your own parameters, where small weights, zeros or ones can hide a mistake."
        )
    if failed.obstacle:
        heading += f"\n{failed.obstacle}, so the reference is finite differences."
    if all(p.yours is not None and p.yours.size != p.right.size for p in parameters):
        heading += f"\nNo gradient has the size of its parameter.{failed.subject.hint}"
    try:
        findings = find_mistakes(failed, other, all(diagnoses.values()))
    except (
        Exception
    ) as cause:  # it runs rules on values that they were not made for, and the table must not be lost
        findings = Findings(caveat=f"The search for the mistake failed: {cause!r}")
    entries = _entries(findings, list(diagnoses.values()))
    parts = heading, table, _layer(failed), _listed(entries), findings.caveat
    error = BackpropError("\n\n".join(filter(None, parts)))
    error.wrong = {p.name: text for p, text in diagnoses.items()}
    error.mistakes = [entry[0] for entry in entries]
    return error


def _entries(findings: Findings, diagnoses: list[str]) -> list[list[str]]:
    """Each mistake with its source lines. A slip at the very end, such as a stray 2, may fit just as well."""
    entries = [[m.text, *lines(m.shown or m.steps, findings.graph)] for m in findings.mistakes]
    says_the_same = any(text.startswith(FACTOR) or "penalty" in text for text, *_ in entries)
    if entries and all(diagnoses) and not says_the_same:
        entries.append([f"Just what the table says: {'; '.join(dict.fromkeys(diagnoses))}."])
    return entries


def _listed(entries: list[list[str]]) -> str:
    heading = (
        "This mistake reproduces every entry of your gradient:"
        if len(entries) == 1
        else f"Each of these {len(entries)} mistakes reproduces every entry of your gradient, "
        "so the numbers cannot tell them apart:"
    )
    return "\n- ".join([heading, *("\n    ".join(entry) for entry in entries)]) if entries else ""


def _table(parameters: list[Parameter], diagnoses: dict[Parameter, str]) -> str:
    rows = [["parameter", "shape", "wrong", "worst at", "yours", "correct", "diagnosis"]]
    for p in parameters:
        if p not in diagnoses:
            cells = ["none", "", "", ""]
        elif p.yours is None or p.yours.shape != p.right.shape:
            cells = ["all", "", "", ""]
        else:
            checked, index = np.isfinite(p.tolerance), p.worst()
            count = f"{(p.misses(p.yours) & checked).sum()} of {checked.sum()}" + " tried" * (
                not checked.all()
            )
            values = f"{p.yours[index] + 0:.6g}", f"{p.right[index] + 0:.6g}"
            cells = [count, str(list(index)) if index else "", *values]
        rows.append([p.name, str(p.right.shape), *cells, diagnoses.get(p, "ok")])
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _layer(failed: Comparison) -> str:
    """Where to start looking."""
    if not failed.recording or failed.recording.is_recurrent or not failed.subject.has_layers:
        return ""
    layers = dict(zip(failed.parameters, (layer or 0 for layer in failed.recording.layer_numbers())))
    wrong = failed.wrong()
    count, last = max(layers.values()), max(layers[p] for p in wrong)
    if count < 2 or not last:
        return ""
    names = ", ".join(p.name for p in wrong if layers[p] == last)
    text = f"The error enters at layer {last} of {count} ({names})."
    text += " The layers nearer the output are right." if last < count else ""
    return text + (" Earlier layers may only inherit it." if any(layers[p] != last for p in wrong) else "")
