"""Running a program as generated NumPy source: the default without llvmlite, and the native back end's oracle."""

import numpy as np

from ..core.op import OPS, Function, Kind, Value
from ..ops.basic import ADD, DIVIDE, MULTIPLY
from ..ops.elementwise import CAST, KEEP, WHERE
from ..ops.indexing import ASSIGN, OVERWRITE, SCATTER
from ..ops.several import PART, PART_WITHOUT_SLOPE, Bundle, Several
from ..ops.shapes import CONCATENATE
from .loops.loop import Control
from .program import Program, Var
from .script import Script, row

_MAKERS = (KEEP, WHERE, CAST, CONCATENATE, SCATTER, ASSIGN)


def call(script: Script, step: Var, args: list[str]) -> str:
    """The expression that runs one step."""
    assert step.op
    if isinstance(step.op, Control):
        return f"{script.bind(step.op.driven(compile_program))}({row(args)})"
    if step.op in (ADD, MULTIPLY, DIVIDE):
        return f"{args[0]} {step.op.symbol} {args[1]}"
    keywords = [f"{key}={script.bind(value)}" for key, value in step.kwargs.items()]
    # A factorisation's own tuple will do for a bundle.
    forward = (
        step.op.function if type(step.op) is Several and step.op.kind is Kind.MATRIX else step.op.forward
    )
    expression = f"{script.bind(forward)}({', '.join(args + keywords)})"
    if step.op in (PART, PART_WITHOUT_SLOPE):
        expression = f"{args[0]}[{step.kwargs['index']}]"
    # A bundle's parts are checked as they are taken.
    if step.op.kind in (Kind.OPAQUE, Kind.MATRIX) and step.dtype != Bundle.dtype:
        return f"{script.bind(_as_traced)}({expression}, {script.bind(step)})"
    return expression


def makes_an_array(step: Var) -> bool:
    """Whether the result is surely a new ndarray, not a scalar or a view of something else."""
    if not step.op or not step.shape:
        return False
    if step.args and isinstance(step.args[0].op, Control):  # a part of a loop's result
        return True
    return step.op in OPS.values() or step.op.kind is Kind.REDUCTION or step.op in _MAKERS


def _as_traced(value: Value, step: Var) -> Value:
    array = np.asarray(value)
    if array.shape != step.shape or array.dtype != step.dtype:
        assert step.op
        raise ValueError(
            f"{step.op.name} gave {array.dtype}{list(array.shape)}, but {step.dtype}{list(step.shape)} when it was "
            "traced. Under jit, shapes and dtypes must not depend on the data: see np.where."
        )
    return value


def compile_program(program: Program) -> Function:
    """A function from the inputs to a tuple of outputs, each with memory of its own."""
    script = Script()
    names = {var: script.local() for var in program.inputs}
    parameters = list(names.values())
    last_use = {arg: step for step in program.steps for arg in step.args}
    outputs = set(program.outputs)
    in_place = program.writes_in_place()
    overwritten = {step.args[0] for step in in_place}
    spare: list[str] = []  # reusing a dead variable's name frees its array
    for step in program.steps:
        args = [names.get(arg) or script.bind(arg.value) for arg in step.args]
        dead = [
            names[a] for a in dict.fromkeys(step.args) if a.op and last_use[a] is step and a not in outputs
        ]
        spare += dead
        names[step] = spare.pop() if spare else script.local()
        if step in in_place:
            value = f"{script.bind(OVERWRITE.forward)}({row(args)}key={script.bind(step.kwargs['key'])})"
        elif overwritten.isdisjoint(step.args) or makes_an_array(step):
            value = call(script, step, args)
        else:
            value = f"({call(script, step, args)}).copy()"
        script.lines.append(f"{names[step]} = {value}")
        if step.size > 1000:
            script.lines += [f"del {name}" for name in dead if name != names[step]]
    results, seen = [], set()
    for out in program.outputs:
        name = names.get(out) or script.bind(out.value)
        fresh = makes_an_array(out) and out not in seen
        results.append(name if fresh else f"{script.bind(np.array)}({name})")
        seen.add(out)
    script.lines.append(f"return ({row(results)})")
    return np.errstate(all="ignore")(script.function(parameters))
