"""The routines of factorisations.ll, as an op that kernels can run."""

import functools
from pathlib import Path

import numpy as np

from ...core.op import Kind, Op
from .machine import Library

FACTORED = Op("factored", Kind.MATRIX, lambda a, routine: np.empty_like(a))
"""What `routine` makes of each matrix. Only machine code runs it, so its forward just gives the shape."""


@functools.cache
def _library() -> Library:
    return Library(Path(__file__).with_suffix(".ll").read_text("utf-8"), inline=True)


def address(routine: str) -> int:
    return _library().address(routine)
