"""Building a Python function line by line. Objects are bound to generated names, so no user's text is run."""

from typing import Any

from ..core.op import Function


class Script:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.namespace: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._locals = 0

    def bind(self, value: Any) -> str:
        if id(value) not in self._names:
            self._names[id(value)] = f"c{len(self._names)}"
            self.namespace[self._names[id(value)]] = value
        return self._names[id(value)]

    def local(self, expression: str | None = None) -> str:
        self._locals += 1
        name = f"v{self._locals}"
        if expression is not None:
            self.lines.append(f"{name} = {expression}")
        return name

    def function(self, parameters: list[str]) -> Function:
        body = "".join(f"    {line}\n" for line in self.lines)
        exec(compile(f"def compiled({', '.join(parameters)}):\n{body}", "<jit>", "exec"), self.namespace)
        function: Function = self.namespace.pop("compiled")  # no cycle, so dropping it frees its constants
        return function


def row(names: Any) -> str:
    """Names as the inside of a tuple, of any length."""
    return "".join(f"{name}, " for name in names)
