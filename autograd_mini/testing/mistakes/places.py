"""Pointing at steps in the user's own source."""

import dis
import functools
import itertools
import linecache
from collections.abc import Sequence
from pathlib import Path
from types import CodeType

from ..recording import Step
from .common import grouped


def called(steps: Sequence[Step]) -> str:
    """The op of the first of `steps`, with the expression that ran it."""
    step, others = steps[0], len({step.site for step in steps}) - 1
    expression = _expression(*step.stack[-1]) if step.stack else ""
    return step.name + f" `{expression}`" * bool(expression) + f" (and {others} more like it)" * bool(others)


def named(step: Step) -> str:
    """A value, by the name of its parameter or variable, or else by the expression that made it."""
    if not step.op:
        return step.name if step.sources else "the data"
    is_result = all(user.stack != step.stack or user.site == step.site for user in step.users)  # of its call
    for depth, (code, offset) in reversed(list(enumerate(step.stack))):
        then = next((i for i in _instructions(code) if i.offset > offset), None)
        if (then and then.opname != "RETURN_VALUE") or not depth:
            is_stored = then and then.opname in ("STORE_FAST", "STORE_NAME", "STORE_DEREF")
            # In `q, k, v = ...`, the first name may be another value's.
            now = [i for i in _instructions(code) if i.offset <= offset][-1]
            words = (
                then.argval
                if then and is_stored and now.opname != "UNPACK_SEQUENCE"
                else _expression(code, offset)
            )
            source = f"`{words}`" if words and is_result else f"the result of {step.name}"
            return f"{source} (line {_position(code, offset)[0]})"
    return f"the result of {step.name}"


@functools.lru_cache(maxsize=64)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def lines(steps: Sequence[Step], graph: Sequence[Step]) -> list[str]:
    """The source lines of `steps`, with the calls that tell them from the other steps in `graph`."""
    found = []
    for chosen in grouped(steps, lambda step: step.site):
        stack = chosen[0].stack
        runs = [step for step in graph if step.site == chosen[0].site]
        others = {step.stack for step in graph if step.stack[-1:] == stack[-1:]} - {stack}
        frames = [
            frame
            for depth, frame in enumerate(stack[:-1])
            if _is_one_line(stack[depth + 1][0])
            or any(other[:depth] == stack[:depth] and frame not in other for other in others)
        ]
        outer, *inner = [_line(*frame) for frame in frames + list(stack[-1:])] or [chosen[0].name]
        first, final = runs.index(chosen[0]) + 1, runs.index(chosen[-1]) + 1
        which = f"run {first}" if first == final else f"runs {first} to {final}"
        found += [outer + (f"  ({which} of {len(runs)})" if len(chosen) < len(runs) else ""), *inner]
    return list(dict.fromkeys(found))


def _is_one_line(code: CodeType) -> bool:
    """A helper such as `sigmoid` says little about where in the model we are."""
    return len({line for _, _, line in code.co_lines() if line and line > code.co_firstlineno}) <= 1


def _position(code: CodeType, offset: int) -> tuple[int | None, ...]:
    return next(itertools.islice(code.co_positions(), offset // 2, None))


def _line(code: CodeType, offset: int) -> str:
    number = _position(code, offset)[0] or 0
    source = linecache.getline(code.co_filename, number).strip()
    return f"{Path(code.co_filename).name}, line {number}" + (f": {source}" if source else "")


def _expression(code: CodeType, offset: int) -> str:
    first, last, start, end = _position(code, offset)
    source = (
        linecache.getline(code.co_filename, first or 0).encode()[start:end].decode(errors="replace").strip()
    )
    return source if first == last and len(source) <= 60 else ""
