"""Choosing the back end that turns a program into a function."""

import importlib.util
import os
import re
import threading

from ..core.op import Function
from ..extras import require
from . import numpy_backend

OLDEST_LLVMLITE = (0, 45)
"""Earlier ones, which Numba may have installed, cannot read our assembly."""

compiling = threading.RLock()
"""Held while the native back end is imported, compiles or frees code.

A fork waits for it. The child has none of the other threads, so the locks that one of them held in
LLVM or in Python's import system would never be released.
"""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiling.acquire, after_in_parent=compiling.release, after_in_child=compiling.release
    )


def compiler(backend: str | None) -> Function:
    """The `compile_program` of the back end with this name, or of the default one."""
    backend = backend or os.environ.get("AUTOGRAD_MINI_BACKEND")
    if backend and backend not in ("native", "numpy"):
        raise ValueError(f"jit's backend must be 'native' or 'numpy', not {backend!r}.")
    if backend == "numpy" or not (backend or importlib.util.find_spec("llvmlite")):
        return numpy_backend.compile_program
    with compiling:
        version = require("llvmlite", "native").__version__
        if tuple(map(int, re.findall(r"\d+", version))) >= OLDEST_LLVMLITE:
            from .native import compile_program

            return compile_program
    if backend:
        raise ImportError(
            f"jit's native back end needs llvmlite {'.'.join(map(str, OLDEST_LLVMLITE))} or later, not {version}. "
            "Run: pip install --upgrade llvmlite"
        )
    return numpy_backend.compile_program
